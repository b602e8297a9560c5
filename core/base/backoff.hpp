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
  [[nodiscard]] Time after_failure(os::Clock::duration wasted, Time now = os::Clock::now()) {
    using Duration = os::Clock::duration;
    constexpr Duration kLeast = std::chrono::milliseconds(250);
    constexpr Duration kMinute = std::chrono::minutes(1);
    if (now - wasted > until_ + kMinute) delay_ = {};
    delay_ = std::min(std::max({kLeast, wasted, 2 * delay_}), std::max(kMinute, 20 * wasted));
    return until_ = now + delay_;
  }

 private:
  os::Clock::duration delay_{};
  Time until_{};
};

}  // namespace stepdown::core
