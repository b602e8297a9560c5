#include <dlfcn.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <csignal>
#include <fstream>
#include <thread>

#include <stepdown/plugin/memory.hpp>

#include "common/linux_cpus.hpp"
#include "plugins/cpu/system/system.hpp"

namespace stepdown::cpu {

std::string cpu_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  // Arm's kernel gives only numbers.
  return widest_instruction_set() == InstructionSet::kNeon ? "64-bit Arm" : "CPU";
}

std::shared_ptr<std::byte> allocate_large(std::uint64_t bytes) {
  constexpr std::uint64_t kHugePageBytes = 2 << 20;
  if (bytes < kHugePageBytes) return plugin::allocate_host(bytes);
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  ::madvise(start, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [bytes](std::byte* made) { ::munmap(made, bytes); }};
}

std::string file_containing(const void* address) {
  Dl_info info{};
  return ::dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

InstructionSet widest_instruction_set() {
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2");
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (has_avx2) return has_avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
#elif defined(__aarch64__)
  return InstructionSet::kNeon;
#endif
  return InstructionSet::kNone;
}

bool has_byte_dot_products() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512vnni");
#elif defined(__aarch64__)
  return (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

bool has_bfloat16_dot_products() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16");
#elif defined(__aarch64__)
  return (::getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#else
  return false;
#endif
}

int cpu_count() { return cpus::CpuSet::of_process().count(); }

bool has_room_for(std::uint64_t bytes) {
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return false;
  ::munmap(start, bytes);
  return true;
}

bool start_thread(std::function<void()> work) noexcept {
  // The C library ends the process if a thread finds no memory for its thread-local variables. So
  // there must be room for more than its stack.
  constexpr std::uint64_t kRoomForAThread = 32 << 20;
  if (!has_room_for(kRoomForAThread)) return false;

  sigset_t every;
  sigset_t before;
  sigfillset(&every);
  ::pthread_sigmask(SIG_SETMASK, &every, &before);
  bool has_started = true;
  try {
    std::thread([work = std::move(work), allowed = cpus::CpuSet::of_process()] {
      allowed.apply_to_this_thread();
      work();
    }).detach();
  } catch (const std::exception&) {
    has_started = false;
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return has_started;
}

void in_forked_children(void (*act)()) { ::pthread_atfork(nullptr, nullptr, act); }

}  // namespace stepdown::cpu
