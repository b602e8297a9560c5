// When to try again what has failed.
#pragma once

#include <algorithm>

#include "core/os/process.hpp"

namespace stepdown::core {

using Time = os::Clock::time_point;
inline constexpr Time kNever = Time::max();

// Waits as long as the failure wasted, but a quarter of a second at least. That doubles with each
// repeat, up to a minute or twenty times the waste, and starts afresh after a quiet minute.
class Backoff {
 public:
  // Counts one more failure, and returns when to try again.
  [[nodiscard]] Time after_failure(os::Clock::duration wasted, Time now = os::Clock::now()) {
    using Duration = os::Clock::duration;
    constexpr Duration kShortest = std::chrono::milliseconds(250);
    constexpr Duration kMinute = std::chrono::minutes(1);
    const Time failed_try_began = now - wasted;
    if (failed_try_began > until_ + kMinute) delay_ = {};
    const Duration longest = std::max(kMinute, 20 * wasted);
    delay_ = std::min(std::max({kShortest, wasted, 2 * delay_}), longest);
    until_ = now + delay_;
    return until_;
  }

 private:
  os::Clock::duration delay_{};
  Time until_{};
};

}  // namespace stepdown::core
