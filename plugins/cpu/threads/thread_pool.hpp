// The threads that help with parallel loops. One pool serves every device and caller of a plugin.
//
// For each loop, its caller claims the workers that are idle, up to the number that it may use. A
// caller that finds none works alone, so the threads don't multiply with the callers.
//
// A loop is cut into pieces, and each thread gets a queue of neighbouring ones, whose data its
// cache likely holds from the last layer. A thread that has emptied its queue takes from the far
// ends of the others'. So, unlike with OpenMP, a thread that hasn't woken up yet is not waited for,
// and processes that share cores don't hold each other up.
#pragma once

#include <atomic>
#include <exception>
#include <optional>
#include <span>

#include "plugins/cpu/kernels/tuning.hpp"

namespace stepdown::cpu {

// While it lives, the pool has room for runs of this many threads, of which the caller is one.
// Shares add up as far as there are CPUs. Workers start when there is work for them, and end with
// the shares that made room for them.
class PoolShare {
 public:
  explicit PoolShare(int threads);
  PoolShare(const PoolShare&) = delete;
  PoolShare& operator=(const PoolShare&) = delete;
  ~PoolShare();

  [[nodiscard]] int threads() const { return threads_; }

 private:
  int threads_;
};

// A reference to a loop's body. Unlike std::function, it never allocates.
struct LoopBody {
  const void* closure;
  void (*call)(const void* closure, Range items, int thread);

  void operator()(Range items, int thread) const { call(closure, items, thread); }
};

// CPUs fetch cache lines in pairs, so what different threads write is kept two lines apart.
inline constexpr std::size_t kFalseSharingBytes = 2 * kCacheLineBytes;

// A range of pieces. Both its ends lie in one word, so one compare-and-swap takes from either.
class PieceQueue {
 public:
  enum class End { kFront, kBack };

  void fill(Range pieces);
  std::optional<Size> take(End end);

 private:
  std::atomic<std::int64_t> ends_ = 0;
};

class Job;
class Worker;

// One thread's place in a loop.
struct alignas(kFalseSharingBytes) Seat {
  PieceQueue queue;
  Job* job = nullptr;
  Worker* worker = nullptr;  // The one that it was offered to.
};

// A loop's body forked, and this is the child, which lacks the workers and what they were doing.
struct WorkersLost : std::exception {};

// Runs `body` on `pieces` parts of [0, items), with at most one thread for each seat. The caller
// takes the first seat, and is thread 0. It returns when no thread is in the loop any more, and
// then throws what the first piece to fail threw.
void run_on_pool(std::span<Seat> seats, Size items, Size pieces, LoopBody body);

}  // namespace stepdown::cpu
