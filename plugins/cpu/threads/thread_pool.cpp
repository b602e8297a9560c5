#include "plugins/cpu/threads/parallel.hpp"

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <thread>
#include <utility>
#include <vector>

#include "plugins/cpu/system/system.hpp"
#include "plugins/onednn/openmp.hpp"

namespace stepdown::onednn {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::int64_t kWorthAThread = 32768;
constexpr std::int64_t kPiecesEach = 16;

// Waits without sleeping, since waking takes longer than most layers. False if `patience` runs out.
template <class Test>
bool spin_until(const Test& holds, Clock::duration patience) {
  for (const Clock::time_point end = Clock::now() + patience; Clock::now() < end;
       std::this_thread::yield()) {
    for (int i = 0; i < 200; ++i) {
      if (holds()) return true;
#if defined(__x86_64__) || defined(_M_X64)
      _mm_pause();
#endif
    }
  }
  return false;
}

// Each thread starts on its own run of pieces, whose data its cache likely has from the last layer.
// Then it takes from the far ends of the others'.
class ThreadPool {
 public:
  explicit ThreadPool(int count) : runs_(static_cast<std::size_t>(count)) {
    try {
      for (int i = 1; i < count; ++i) start_thread([this, i] { serve(i); });
    } catch (const std::system_error&) {
      return;  // The others take its pieces.
    }
  }

  [[nodiscard]] int count() const { return static_cast<int>(runs_.size()); }

  void perform(std::int64_t items, std::int64_t pieces, Share share, const void* body) {
    job_ = {items, pieces, share, body};
    unfinished_ = pieces;
    for (std::int64_t i = 0; i < count(); ++i)
      runs_[i].ends = (pieces * i / count()) << 32 | pieces * (i + 1) / count();
    ++round_;
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      woken_.notify_all();
    }
    work(0);
    while (!spin_until([this] { return unfinished_ == 0; }, 2ms)) std::this_thread::sleep_for(50us);
  }

 private:
  struct Job {
    std::int64_t items;
    std::int64_t pieces;
    Share share;
    const void* body;
  };

  struct alignas(128) Run {
    std::atomic<std::int64_t> ends = 0;  // The first piece that is left, and the end.

    // -1 if there is none.
    std::int64_t take(bool from_the_front) {
      for (std::int64_t seen = ends; seen >> 32 < (seen & UINT32_MAX);) {
        if (!ends.compare_exchange_weak(seen, seen + (from_the_front ? std::int64_t{1} << 32 : -1)))
          continue;
        return from_the_front ? seen >> 32 : (seen & UINT32_MAX) - 1;
      }
      return -1;
    }
  };

  // The job can't change while a piece is unfinished, so it is read only once one is taken.
  void work(int thread) {
    std::int64_t done = 0;
    for (int i = 0; i < count(); ++i) {
      Run& run = runs_[(thread + i) % count()];
      for (std::int64_t piece = 0; (piece = run.take(i == 0)) >= 0; ++done) {
        job_.share(job_.body, job_.items * piece / job_.pieces,
                   job_.items * (piece + 1) / job_.pieces, thread);
      }
    }
    if (done > 0) unfinished_ -= done;
  }

  [[noreturn]] void serve(int thread) {
    work_alone();
    for (std::uint64_t seen = 0;; work(thread)) {
      const auto has_news = [&] { return round_ != seen; };
      if (!spin_until(has_news, 300us)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        woken_.wait(lock, has_news);
        --sleepers_;
      }
      seen = round_;
    }
  }

  std::vector<Run> runs_;
  Job job_{};
  alignas(128) std::atomic<std::uint64_t> round_ = 0;
  alignas(128) std::atomic<std::int64_t> unfinished_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable woken_;
};

// Crews are never destroyed. A forked child has none of their threads, and starts afresh.
struct Idle {
  std::mutex mutex;
  std::vector<ThreadPool*> crews;
  Idle* parents = nullptr;
};

Idle*& idle() {
  static Idle* all = [] {
    in_forked_children([] { idle() = new Idle{{}, {}, idle()}; });
    return new Idle();
  }();
  return all;
}

struct Current {
  Threads threads;
  ThreadPool* crew = nullptr;
  Idle* lender = nullptr;
};
thread_local Current current;

// Borrowed only when there is work for it, so that a small model starts no thread.
ThreadPool& own_crew() {
  if (current.lender == idle()) return *current.crew;
  const std::lock_guard lock(idle()->mutex);
  std::vector<ThreadPool*>& crews = idle()->crews;
  const auto fitting = std::find_if(crews.rbegin(), crews.rend(), [](const ThreadPool* each) {
    return each->count() == current.threads.count;
  });
  current.crew = fitting != crews.rend() ? *fitting : new ThreadPool(current.threads.count);
  current.lender = idle();
  std::erase(crews, current.crew);
  return *current.crew;
}

}  // namespace

UsingThreads::UsingThreads(Threads threads) { current.threads = threads; }

UsingThreads::~UsingThreads() {
  const Current last = std::exchange(current, {});
  if (last.lender == nullptr) return;
  const std::lock_guard lock(last.lender->mutex);
  last.lender->crews.push_back(last.crew);
}

void share_out(std::int64_t count, std::int64_t elements_each, Share share, const void* body) {
  const Threads threads = current.threads;
  const auto worth = static_cast<std::int64_t>(std::min(
      1e9, static_cast<double>(count) * static_cast<double>(elements_each) / kWorthAThread));
  const std::int64_t pieces = std::min({count, worth, threads.count * kPiecesEach});
  if (threads.count == 1 || pieces < 2) return share(body, 0, count, 0);
  ThreadPool* crew = threads.open_mp ? nullptr : &own_crew();
  current.threads = {};
  if (crew != nullptr) {
    crew->perform(count, pieces, share, body);
  } else {
    openmp_for(pieces, [&](std::int64_t i, int thread) {
      share(body, count * i / pieces, count * (i + 1) / pieces, thread);
    });
  }
  current.threads = threads;
}

}  // namespace stepdown::onednn
