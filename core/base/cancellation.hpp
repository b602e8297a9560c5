// What the caller of one run can do to it meanwhile.
#pragma once

#include <atomic>

#include "core/base/backoff.hpp"

namespace stepdown::core {

class Cancellation {
 public:
  Cancellation() = default;
  // No timeout if it is 0.
  Cancellation(double timeout, std::function<bool()> is_cancelled);

  [[nodiscard]] bool can_stop() const { return timeout_ > 0 || is_cancelled_; }
  // Once true, it stays so. Call it without a lock.
  [[nodiscard]] bool should_stop() const;
  // Throws `run.cancelled` or `run.timed_out` if it should.
  void check() const;

 private:
  enum class Why { kNot, kCancelled, kTimedOut };

  double timeout_ = 0;
  Time deadline_ = kNever;
  std::function<bool()> is_cancelled_;
  mutable std::atomic<Why> why_ = Why::kNot;
};

}  // namespace stepdown::core
