// What one call has met so far. It is what keeps a call from trying the same thing twice.
#pragma once

#include "core/plan/plan.hpp"

namespace stepdown::core {

struct Attempt {
  // Devices that failed to run this call's plan, but aren't lost. They are left out of its next
  // plan.
  FailedDevices failed_devices;

  // Once it has failed, it ends no cooldown that happens to be due: it would meet the same device.
  bool has_failed = false;
  os::Clock::duration wasted_time{};

  // If no backend is left at all, it may end the cooldowns early, but only once.
  bool may_resume_early = true;

  // Handed on from the plan for its shapes to the next one, so that repeated failures wait longer.
  Backoff backoff;

  // The expired plan that it has set out to replace. Holding it keeps its packed weights, which the
  // call needs again if the replacement fails.
  std::shared_ptr<const Plan> expired_plan;

  void note_failure(os::Clock::duration wasted) {
    has_failed = true;
    wasted_time += wasted;
  }
};

}  // namespace stepdown::core
