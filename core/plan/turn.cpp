#include "core/plan/turn.hpp"

#include <thread>

namespace stepdown::core {
namespace {

constexpr std::chrono::milliseconds kTimeSlice{5};
// A waiting call polls, since only the host's callback can tell that it is cancelled.
constexpr std::chrono::microseconds kPollTime{100};
constexpr int kPollsBetweenCallbacks = 10;

}  // namespace

void Turn::take() {
  while (!held_ && !try_for_a_moment()) heed_cancellation();
}

void Turn::take_regardless() {
  while (!held_) try_for_a_moment();
}

// It counts as waiting only in here. A fork can't come meanwhile, so no child inherits a count.
bool Turn::try_for_a_moment() {
  ++lock_.waiting;
  for (int poll = 0; poll < kPollsBetweenCallbacks && !held_.try_lock(); ++poll)
    std::this_thread::sleep_for(kPollTime);
  --lock_.waiting;
  if (held_) slice_began_ = os::Clock::now();
  return held_.owns_lock();
}

void Turn::give_back() {
  if (held_) held_.unlock();
}

void Turn::yield() {
  if (os::Clock::now() - slice_began_ < kTimeSlice) return;
  const bool is_wanted = held_ && lock_.waiting > 0;
  give_back();
  // Or this call would have the lock again before the other has polled.
  if (is_wanted) std::this_thread::sleep_for(3 * kPollTime);
  heed_cancellation();
  slice_began_ = os::Clock::now();
}

void Turn::heed_cancellation() {
  const unsigned generation = os::generation();
  if (cancellation_.should_stop() || generation != os::generation()) throw Interrupted();
}

}  // namespace stepdown::core
