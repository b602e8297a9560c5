// Several calls may plan at once, but the chain and a plugin's compiler serve one at a time. So
// they take turns: a call that has had the lock for a few milliseconds lets it go when it next
// yields, which is also where it finds out that it was cancelled.
#pragma once

#include <mutex>

#include "core/base/cancellation.hpp"
#include "core/os/fork.hpp"

namespace stepdown::core {

// A session's.
struct PlanningLock {
  std::mutex mutex;
  std::atomic<int> waiting = 0;
};

// Planning must stop: the call was cancelled or has timed out, or else the host's callback has
// forked, and the devices asked so far may be the parent's. It is no Error, so that no node or
// backend gets the blame.
struct Interrupted {};

// One call's hold on that lock.
class Turn {
 public:
  // Borrows both.
  Turn(PlanningLock& lock, const Cancellation& cancellation)
      : lock_(lock), cancellation_(cancellation), held_(lock.mutex, std::defer_lock) {}

  // Comes before each use of the chain or a plugin, and does nothing if the lock is held. Throws
  // Interrupted.
  void take();
  // Releases the lock if this call's time is up, so `take` must come again. Throws Interrupted.
  void yield();

  // For what must be done even if the call is cancelled.
  void take_regardless();
  void give_back();

 private:
  bool try_for_a_moment();
  void heed_cancellation();

  PlanningLock& lock_;
  const Cancellation& cancellation_;
  std::unique_lock<std::mutex> held_;
  Time slice_began_ = os::Clock::now();
};

}  // namespace stepdown::core
