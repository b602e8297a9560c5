// Using OpenMP in a host that has its own settings, and that may fork.
#pragma once

#include <functional>

#include "plugins/onednn/pool.hpp"

namespace stepdown::onednn {

// Calls `work` with these threads for oneDNN and for `in_parallel`, and leaves the host's settings
// as they were. Primitives keep the size that they were created with, so creating and running need
// the same.
void with_team(Threads threads, const std::function<void()>& work);

}  // namespace stepdown::onednn
