#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <csignal>
#include <fstream>
#include <thread>

#include <stepdown/plugin/memory.hpp>

#include "plugins/cpu/system/system.hpp"

namespace stepdown::onednn {

std::string cpu_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

std::shared_ptr<std::byte> allocate_large(std::uint64_t bytes) {
  if (bytes < std::uint64_t{2} << 20) return plugin::allocate_host(bytes);
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  ::madvise(start, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [bytes](std::byte* made) { ::munmap(made, bytes); }};
}

std::string file_containing(const void* address) {
  Dl_info info{};
  return ::dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

bool has_fma_and_bmi2() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

void start_thread(std::function<void()> work) {
  sigset_t every;
  sigset_t before;
  sigfillset(&every);
  ::pthread_sigmask(SIG_SETMASK, &every, &before);
  const auto restore = [](sigset_t* mask) { ::pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> afterwards(&before, restore);
  std::thread(std::move(work)).detach();
}

void in_forked_children(void (*act)()) { ::pthread_atfork(nullptr, nullptr, act); }

}  // namespace stepdown::onednn
