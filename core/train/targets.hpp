// Checking a batch's targets, as far as that takes no knowledge of the model.
#pragma once

#include "core/session/inputs.hpp"
#include "core/train/recipe.hpp"

namespace stepdown::core {

// A copy, in which each target that is to be ignored is -1. Throws for one that the loss can't
// take.
Tensor checked_targets(const Argument& given, const Recipe& recipe);

// The remedy for a target that is out of range.
inline constexpr const char* kCheckTheTargets =
    "Check the targets. If this value marks those to leave out, give it as `ignore_index`.";

}  // namespace stepdown::core
