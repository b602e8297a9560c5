// Parallel loops for the CPU kernels.
#pragma once

#include <type_traits>
#include <vector>

#include "plugins/cpu/threads/thread_pool.hpp"

namespace stepdown::cpu {

// While it lives, `parallel_for` on this thread uses up to this many threads. It can't be nested.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  std::vector<Seat> seats_;
};

void run_in_parallel(Size count, Size work_each, LoopBody body);

// A `work_each` that gives each item a piece of its own.
inline constexpr Size kMuchWork = INT32_MAX;

// Calls body(begin, end) or body(begin, end, thread) on pieces of [0, count), on all the threads if
// the work is worth that. `work_each` is about how many elements one could add in the time of one
// item. If pieces throw, the caller gets the first exception.
//
// If the loop is shared out, a loop inside it runs whole on the thread that meets it, as thread 0.
// If it isn't, the inner loop may be.
template <class Body>
void parallel_for(Size count, Size work_each, const Body& body) {
  const auto call = [](const void* closure, Range items, [[maybe_unused]] int thread) {
    const Body& typed = *static_cast<const Body*>(closure);
    if constexpr (std::is_invocable_v<const Body&, Size, Size>) {
      typed(items.begin, items.end);
    } else {
      typed(items.begin, items.end, thread);
    }
  };
  run_in_parallel(count, work_each, {&body, call});
}

}  // namespace stepdown::cpu
