// Finding out whether the process is near a limit, by taking what a probe might need.

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <array>
#include <csignal>
#include <mutex>

#include "core/os/linux/descriptor.hpp"
#include "core/os/machine.hpp"

namespace stepdown::core::os {
namespace {

bool lacks_descriptors() {
  std::array<Descriptor, 16> taken;
  for (Descriptor& each : taken) {
    each = Descriptor(::eventfd(0, EFD_CLOEXEC));
    if (!each) return errno == EMFILE || errno == ENFILE;
  }
  return false;
}

bool lacks_address_space() {
  constexpr std::size_t kBytes = std::size_t{256} << 20;
  void* start = ::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return true;
  ::munmap(start, kBytes);
  return false;
}

// Processes and threads count against the same limits. A sandbox that forbids them is no shortage.
bool lacks_threads() {
  sigset_t every;
  sigset_t before;
  sigfillset(&every);
  ::pthread_sigmask(SIG_SETMASK, &every, &before);

  std::mutex gate;  // Keeps each alive until all have been tried.
  const auto wait_at = [](void* mutex) -> void* {
    const std::lock_guard passing(*static_cast<std::mutex*>(mutex));
    return nullptr;
  };
  std::array<pthread_t, 4> threads{};
  std::size_t started = 0;
  int problem = 0;
  gate.lock();
  while (started < threads.size() && problem == 0) {
    problem = ::pthread_create(&threads[started], nullptr, wait_at, &gate);
    if (problem == 0) ++started;
  }
  gate.unlock();
  for (std::size_t i = 0; i < started; ++i) ::pthread_join(threads[i], nullptr);

  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return problem == EAGAIN;
}

}  // namespace

std::optional<std::string> scarce_resource() {
  if (lacks_descriptors()) return "file descriptors";
  if (lacks_address_space()) return "address space";
  if (lacks_threads()) return "threads and processes";
  return std::nullopt;
}

}  // namespace stepdown::core::os
