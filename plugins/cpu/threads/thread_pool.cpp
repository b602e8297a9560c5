#include "plugins/cpu/threads/thread_pool.hpp"

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <numeric>
#include <set>
#include <thread>

#include "plugins/cpu/system/system.hpp"

namespace stepdown::cpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Waking a thread takes longer than most layers, so a thread spins for a while before it sleeps.
constexpr auto kSpinForNextJob = 300us;
constexpr auto kSpinForLastPiece = 2ms;
constexpr auto kNapForLastPiece = 50us;
constexpr int kSpinsBetweenYields = 200;
// After a thread couldn't be started, loops do without more of them for this long.
constexpr auto kPauseAfterFailedStart = 250ms;

// False if `patience` runs out. It gives way to any thread that wants the core.
template <class Test>
bool spin_until(const Test& holds, Clock::duration patience) {
  if (holds()) return true;
  const Clock::time_point deadline = Clock::now() + patience;
  while (Clock::now() < deadline) {
    for (int i = 0; i < kSpinsBetweenYields; ++i) {
      if (holds()) return true;
#if defined(__x86_64__) || defined(_M_X64)
      _mm_pause();
#endif
    }
    std::this_thread::yield();
  }
  return false;
}

std::int64_t to_word(Range range) { return range.begin << 32 | range.end; }
Range from_word(std::int64_t word) { return {word >> 32, word & UINT32_MAX}; }

}  // namespace

void PieceQueue::fill(Range pieces) { ends_ = to_word(pieces); }

std::optional<Size> PieceQueue::take(End end) {
  std::int64_t seen = ends_;
  while (true) {
    Range rest = from_word(seen);
    if (rest.size() <= 0) return std::nullopt;
    const Size piece = end == End::kFront ? rest.begin++ : --rest.end;
    if (ends_.compare_exchange_weak(seen, to_word(rest))) return piece;
  }
}

// One loop. It lives on its caller's stack.
class Job {
 public:
  Job(std::span<Seat> seats, Size items, Size pieces, LoopBody body)
      : seats_(seats), items_(items), pieces_(pieces), body_(body) {
    for (std::size_t i = 0; i < seats.size(); ++i) {
      seats[i].job = this;
      seats[i].queue.fill(part_of(pieces, static_cast<Size>(i), std::ssize(seats)));
    }
  }

  // Takes pieces until there are none left, or one of its own fails.
  void work(const Seat& seat) noexcept try {
    const auto thread = static_cast<std::size_t>(&seat - seats_.data());
    for (std::size_t distance = 0; distance < seats_.size(); ++distance) {
      PieceQueue& queue = seats_[(thread + distance) % seats_.size()].queue;
      const auto end = distance == 0 ? PieceQueue::End::kFront : PieceQueue::End::kBack;
      while (const std::optional<Size> piece = queue.take(end))
        body_(part_of(items_, *piece, pieces_), static_cast<int>(thread));
    }
  } catch (...) {
    if (!has_failed_.exchange(true)) failure_ = std::current_exception();
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  std::span<Seat> seats_;
  Size items_;
  Size pieces_;
  LoopBody body_;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
};

// A place for one thread of the pool. It is never destroyed, and is in one of these states:
//
//   absent  -> claimed    a caller has a seat for it, and starts its thread
//   idle    -> claimed    a caller has a seat for it
//   claimed -> offered    the caller has written down which seat
//   offered -> working    the thread takes the seat
//   offered -> idle       or else the caller has finished the loop without it
//   working -> finished   the thread has left the loop, and touches it no more
//   finished -> idle      the caller has seen that
//   idle    -> absent     the thread ends, since the pool has no room for it any more
class alignas(kFalseSharingBytes) Worker {
 public:
  // False if it is another caller's, isn't wanted, or its thread can't be started.
  bool offer(Seat& seat) {
    State before = state_;
    if (!is_wanted_ || (before != State::kIdle && before != State::kAbsent)) return false;
    if (!state_.compare_exchange_strong(before, State::kClaimed)) return false;
    if (before == State::kAbsent && !try_to_start()) {
      state_ = State::kAbsent;
      return false;
    }
    seat_ = &seat;
    state_ = State::kOffered;
    wake();
    return true;
  }

  // For the caller whose offer it took. Returns once the thread is out of that loop.
  void release() {
    State offered = State::kOffered;
    if (!state_.compare_exchange_strong(offered, State::kIdle)) {
      const auto has_finished = [this] { return state_ == State::kFinished; };
      while (!spin_until(has_finished, kSpinForLastPiece))
        std::this_thread::sleep_for(kNapForLastPiece);
      state_ = State::kIdle;
    }
    if (!is_wanted_) wake();
  }

  void set_wanted(bool is_wanted) {
    is_wanted_ = is_wanted;
    if (!is_wanted) wake();
  }

  // In a forked child, which has none of the threads.
  void forget_thread() {
    state_ = State::kAbsent;
    is_asleep_ = false;
    std::construct_at(&mutex_);
    std::construct_at(&woken_);
  }

  std::atomic<Worker*> next = nullptr;

 private:
  enum class State { kAbsent, kIdle, kClaimed, kOffered, kWorking, kFinished };

  bool try_to_start() {
    if (Clock::now() < next_start_) return false;
    if (start_thread([this] { serve(); })) return true;
    next_start_ = Clock::now() + kPauseAfterFailedStart;
    return false;
  }

  void wake() {
    if (!is_asleep_) return;
    const std::lock_guard lock(mutex_);
    woken_.notify_one();
  }

  void serve() {
    const auto has_news = [this] {
      const State state = state_;
      return state == State::kOffered || (state == State::kIdle && !is_wanted_);
    };
    while (true) {
      if (!spin_until(has_news, kSpinForNextJob)) {
        std::unique_lock lock(mutex_);
        is_asleep_ = true;
        woken_.wait(lock, has_news);
        is_asleep_ = false;
      }
      State seen = State::kOffered;
      if (state_.compare_exchange_strong(seen, State::kWorking)) {
        seat_->job->work(*seat_);
        state_ = State::kFinished;
      } else if (seen == State::kIdle && !is_wanted_) {
        if (state_.compare_exchange_strong(seen, State::kAbsent)) return;
      }
    }
  }

  std::atomic<State> state_ = State::kAbsent;
  std::atomic<bool> is_wanted_ = false;
  std::atomic<bool> is_asleep_ = false;
  // These two belong to whoever has claimed it.
  Seat* seat_ = nullptr;
  Clock::time_point next_start_{};
  std::mutex mutex_;
  std::condition_variable woken_;
};

namespace {

// The workers, in a list that only grows, so that a loop can walk it without a lock. Those that are
// wanted come first. Never destroyed: threads may outlive main.
class ThreadPool {
 public:
  static ThreadPool& get() {
    static ThreadPool& pool = *new ThreadPool();
    return pool;
  }

  [[nodiscard]] Worker* first() const { return first_; }
  [[nodiscard]] unsigned forks() const { return forks_; }

  void add_share(int workers) {
    const std::lock_guard lock(mutex_);
    make_places(std::max(workers, cpus_ - 1));
    shares_.insert(workers);
    mark_wanted();
  }

  void remove_share(int workers) {
    const std::lock_guard lock(mutex_);
    shares_.erase(shares_.find(workers));
    mark_wanted();
  }

 private:
  ThreadPool() {
    in_forked_children([] {
      ++get().forks_;
      for (Worker* worker = get().first_; worker != nullptr; worker = worker->next)
        worker->forget_thread();
    });
  }

  void make_places(int count) {
    std::atomic<Worker*>* link = &first_;
    for (int i = 0; i < count; ++i) {
      if (*link == nullptr) *link = new Worker();
      link = &link->load()->next;
    }
  }

  // All that the shares ask for, but no more than there are other CPUs, unless one share alone
  // asks for more.
  void mark_wanted() {
    const int asked = std::accumulate(shares_.begin(), shares_.end(), 0);
    const int largest = shares_.empty() ? 0 : *shares_.rbegin();
    int wanted = std::min(asked, std::max(largest, cpus_ - 1));
    for (Worker* worker = first_; worker != nullptr; worker = worker->next) {
      worker->set_wanted(wanted > 0);
      --wanted;
    }
  }

  const int cpus_ = cpu_count();
  std::atomic<Worker*> first_ = nullptr;
  unsigned forks_ = 0;  // Changes only while the process has one thread.
  std::mutex mutex_;    // Guards the shares. Only calls into the library hold it, so no fork does.
  std::multiset<int> shares_;
};

}  // namespace

PoolShare::PoolShare(int threads) : threads_(threads) { ThreadPool::get().add_share(threads - 1); }

PoolShare::~PoolShare() { ThreadPool::get().remove_share(threads_ - 1); }

void run_on_pool(std::span<Seat> seats, Size items, Size pieces, LoopBody body) {
  const ThreadPool& pool = ThreadPool::get();
  const unsigned forks = pool.forks();
  Job job(seats, items, pieces, body);
  // Always in the list's order, so that a worker gets the same seat from one layer to the next.
  std::size_t taken = 1;
  Worker* worker = pool.first();
  for (; worker != nullptr && taken < seats.size(); worker = worker->next) {
    if (!worker->offer(seats[taken])) continue;
    seats[taken].worker = worker;
    ++taken;
  }

  job.work(seats[0]);
  if (pool.forks() != forks) {
    job.rethrow_failure();
    throw WorkersLost();
  }
  for (const Seat& seat : seats.subspan(1, taken - 1)) seat.worker->release();
  job.rethrow_failure();
}

}  // namespace stepdown::cpu
