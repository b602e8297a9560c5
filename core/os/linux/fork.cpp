#include "core/os/fork.hpp"

#include <pthread.h>

#include <atomic>
#include <thread>
#include <utility>

namespace stepdown::core::os {
namespace {

std::atomic<int> threads_inside{0};
std::atomic<int> forks_waiting{0};
std::atomic<unsigned> forks_survived{0};
thread_local int depth = 0;

void nap() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

// A fork from inside a call is a plugin's own, and the other threads may be waiting for that call.
void before_fork() {
  ++forks_waiting;
  while (depth == 0 && threads_inside > 0) nap();
}

void in_child() {
  forks_waiting = 0;
  threads_inside = depth > 0 ? 1 : 0;
  ++forks_survived;
}

[[gnu::constructor]] void watch_for_forks() {
  ::pthread_atfork(
      before_fork, [] { --forks_waiting; }, in_child);
}

void enter() {
  for (++threads_inside; forks_waiting > 0; ++threads_inside) {
    --threads_inside;
    while (forks_waiting > 0) nap();
  }
}

}  // namespace

InCall::InCall() noexcept {
  if (depth++ == 0) enter();
}

InCall::~InCall() {
  if (--depth == 0) --threads_inside;
}

OutOfCall::OutOfCall() noexcept : depth_(std::exchange(depth, 0)) {
  if (depth_ > 0) --threads_inside;
}

OutOfCall::~OutOfCall() {
  if (depth_ > 0) enter();
  depth = depth_;
}

unsigned generation() noexcept { return forks_survived.load(std::memory_order_relaxed); }

}  // namespace stepdown::core::os
