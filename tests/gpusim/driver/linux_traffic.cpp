// The kernel starts with all device memory closed, and each fault opens one page as far as the
// access needs. So the count rests on what the kernel does, and on nothing that the plugin says.

#include <sys/mman.h>
#include <ucontext.h>

#include <bit>
#include <csignal>

#include "tests/gpusim/driver/state.hpp"
#include "tests/gpusim/driver/traffic.hpp"

namespace gpusim {
namespace {

std::int64_t page_faults = 0;

bool is_write([[maybe_unused]] const ucontext_t& context) {
#ifdef __x86_64__
  constexpr int kWriteBit = 2;  // Of the processor's error code.
  return (context.uc_mcontext.gregs[REG_ERR] & kWriteBit) != 0;
#else
  violation("traffic can be measured only on x86-64");
#endif
}

void open_page(int /*signal*/, siginfo_t* info, void* context) {
  if (allocation_of(info->si_addr, 1) == nullptr) violation("a kernel leaves device memory");
  const auto page = std::bit_cast<std::uintptr_t>(info->si_addr) / page_size() * page_size();
  const int access = is_write(*static_cast<ucontext_t*>(context)) ? PROT_WRITE : 0;
  if (::mprotect(std::bit_cast<void*>(page), page_size(), PROT_READ | access) != 0)
    violation("the process has too many mappings to measure traffic");
  ++page_faults;
}

}  // namespace

void measure_traffic(const std::function<void()>& kernel) {
  if (state().counters["traffic is measured"] == 0) return kernel();
  struct sigaction counting {};
  struct sigaction before {};
  counting.sa_sigaction = open_page;
  counting.sa_flags = SA_SIGINFO;
  page_faults = 0;
  expose_device_memory(false);
  ::sigaction(SIGSEGV, &counting, &before);
  kernel();
  ::sigaction(SIGSEGV, &before, nullptr);
  expose_device_memory(true);
  state().counters["bytes moved by kernels"] +=
      page_faults * static_cast<std::int64_t>(page_size());
}

}  // namespace gpusim

// For the benchmark, which is in Python.
GPUSIM_EXPORT std::int64_t* gpusim_counter(const char* name) {
  const std::lock_guard lock(gpusim::state().mutex);
  return &gpusim::state().counters[name];
}
