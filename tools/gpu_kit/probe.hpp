// The first stage: which GPU backends work here, and why not the others.
#pragma once

#include "tools/gpu_kit/stage.hpp"

namespace stepdown::kit {

// Fills in the kit's `unusable_backends` and `tiers_off`.
void probe_stage(const Stage& stage);

}  // namespace stepdown::kit
