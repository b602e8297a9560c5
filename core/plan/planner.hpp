// Planning from nothing: placing a graph, and compiling it.
#pragma once

#include "core/plan/family.hpp"

namespace stepdown::core {

struct Planned {
  Plan plan;
  // Null if no other shapes could use it: nothing varies, or something about these shapes decided
  // where the work goes.
  std::shared_ptr<const Family> family;
  // When a backend that it does without has cooled down.
  Time next_resume = kNever;
};

// What a backend refuses to compile goes to the next. Throws Interrupted, and a Failure of class
// STEPDOWN_DEVICE_LOST if a device is lost meanwhile.
Planned make_plan(Specialised specialised, const Bindings& bindings, Chain& chain,
                  const FailedDevices& failed_devices, ProgramCache& programs, Turn& turn);

}  // namespace stepdown::core
