// A pool of threads that steal work from each other.
//
// A loop is cut into pieces, and each thread gets a queue of neighbouring ones, whose data its
// cache likely holds from the last layer. A thread that has emptied its queue takes from the far
// ends of the others'. So, unlike with OpenMP, no thread is waited for unless it has taken a piece,
// and processes that share cores don't hold each other up.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <vector>

#include "plugins/cpu/kernels/tuning.hpp"
#include "plugins/cpu/threads/parallel.hpp"

namespace stepdown::cpu {

// Its threads never end, so it must never be destroyed.
class ThreadPool {
 public:
  // The caller of `run` is one of the `count`. Threads that can't be started are done without.
  explicit ThreadPool(int count);

  [[nodiscard]] int count() const { return static_cast<int>(queues_.size()); }

  // Returns when all the pieces are done. For one caller at a time, which works as thread 0.
  void run(Size items, Size pieces, LoopBody body);

 private:
  // CPUs fetch cache lines in pairs, so what different threads write is kept two lines apart.
  static constexpr std::size_t kApart = 2 * kCacheLineBytes;

  // A range of pieces. Both its ends lie in one word, so one compare-and-swap takes from either.
  class alignas(kApart) Queue {
   public:
    enum class End { kFront, kBack };

    void fill(Range pieces);
    std::optional<Size> take(End end);

   private:
    std::atomic<std::int64_t> ends_ = 0;
  };

  struct Job {
    Size items;
    Size pieces;
    LoopBody body;
  };

  void work(int thread);
  [[noreturn]] void serve(int thread);

  std::vector<Queue> queues_;
  // It can't change while a piece is unfinished, so a thread reads it only after taking one.
  Job job_{};
  alignas(kApart) std::atomic<std::uint64_t> jobs_started_ = 0;
  alignas(kApart) std::atomic<Size> unfinished_pieces_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable job_started_;
};

}  // namespace stepdown::cpu
