// How much device memory the kernels move, for the benchmark.
#pragma once

#include <functional>

namespace gpusim {

// Runs a kernel. While the counter "traffic is measured" isn't 0, it adds to "bytes moved by
// kernels" each page that the kernel reads and each that it writes, once, as a GPU with a perfect
// cache would move them. Only x86-64 Linux can tell that.
void measure_traffic(const std::function<void()>& kernel);

}  // namespace gpusim
