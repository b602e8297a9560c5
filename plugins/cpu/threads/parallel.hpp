// Parallel loops for the CPU kernels.
#pragma once

#include <functional>

#include "plugins/cpu/kernels/sizes.hpp"

namespace stepdown::cpu {

// Calls work(piece, thread) once for each piece, and returns when all are done.
using ParallelLoop = void (*)(Size pieces, const std::function<void(Size piece, int thread)>& work);

// The threads that a program's steps run on.
struct Threads {
  int count = 1;
  // Set for a program whose heavy work is done by a library with threads of its own. Those are then
  // used in place of a ThreadPool, since two sets of threads would fight for the cores.
  ParallelLoop library_loop = nullptr;
};

// While it lives, `parallel_for` on this thread uses these threads. It can't be nested.
class ThreadScope {
 public:
  explicit ThreadScope(Threads threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();
};

// A reference to a loop's body. Unlike std::function, it never allocates.
struct LoopBody {
  const void* closure;
  void (*call)(const void* closure, Range items, int thread);

  void operator()(Range items, int thread) const { call(closure, items, thread); }
};

void run_in_parallel(Size count, Size work_each, LoopBody body);

// A `work_each` that gives each item a piece of its own.
inline constexpr Size kMuchWork = INT32_MAX;

// Calls body(begin, end) or body(begin, end, thread) on pieces of [0, count), on all the threads if
// the work is worth that. `work_each` is about how many elements one could add in the time of one
// item. The body must not throw.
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
