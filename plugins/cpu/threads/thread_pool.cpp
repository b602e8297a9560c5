#include "plugins/cpu/threads/thread_pool.hpp"

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#endif

#include <chrono>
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

// False if `patience` runs out. It gives way to any thread that wants the core.
template <class Test>
bool spin_until(const Test& holds, Clock::duration patience) {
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

void ThreadPool::Queue::fill(Range pieces) { ends_ = to_word(pieces); }

std::optional<Size> ThreadPool::Queue::take(End end) {
  std::int64_t seen = ends_;
  while (true) {
    Range rest = from_word(seen);
    if (rest.size() <= 0) return std::nullopt;
    const Size piece = end == End::kFront ? rest.begin++ : --rest.end;
    if (ends_.compare_exchange_weak(seen, to_word(rest))) return piece;
  }
}

ThreadPool::ThreadPool(int count) : queues_(static_cast<std::size_t>(count)) {
  try {
    for (int thread = 1; thread < count; ++thread) start_thread([this, thread] { serve(thread); });
  } catch (const std::system_error&) {
    return;  // The others take the missing threads' pieces.
  }
}

void ThreadPool::run(Size items, Size pieces, LoopBody body) {
  job_ = {items, pieces, body};
  unfinished_pieces_ = pieces;
  for (int thread = 0; thread < count(); ++thread)
    queues_[thread].fill(part_of(pieces, thread, count()));
  ++jobs_started_;
  if (sleepers_ > 0) {
    const std::lock_guard lock(mutex_);
    job_started_.notify_all();
  }

  work(0);
  const auto is_finished = [this] { return unfinished_pieces_ == 0; };
  while (!spin_until(is_finished, kSpinForLastPiece)) std::this_thread::sleep_for(kNapForLastPiece);
}

void ThreadPool::work(int thread) {
  Size finished = 0;
  for (int distance = 0; distance < count(); ++distance) {
    Queue& queue = queues_[(thread + distance) % count()];
    const Queue::End end = distance == 0 ? Queue::End::kFront : Queue::End::kBack;
    while (const std::optional<Size> piece = queue.take(end)) {
      job_.body(part_of(job_.items, *piece, job_.pieces), thread);
      ++finished;
    }
  }
  if (finished > 0) unfinished_pieces_ -= finished;
}

void ThreadPool::serve(int thread) {
  std::uint64_t jobs_seen = 0;
  const auto has_new_job = [&] { return jobs_started_ != jobs_seen; };
  while (true) {
    if (!spin_until(has_new_job, kSpinForNextJob)) {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      job_started_.wait(lock, has_new_job);
      --sleepers_;
    }
    jobs_seen = jobs_started_;
    work(thread);
  }
}

}  // namespace stepdown::cpu
