// The losses: which targets each takes, and its nodes.
#pragma once

#include "core/graph/builder.hpp"
#include "core/session/inputs.hpp"
#include "core/train/recipe.hpp"

namespace stepdown::core {

// A copy, in which each target that is to be ignored is -1. Throws for one that the loss can't
// take.
Tensor checked_targets(const Argument& given, const Recipe& recipe);

// Three scalars of one type.
struct Score {
  Value loss;      // A mean over the targets that count, or 0 if none does.
  Value accuracy;  // NaN if none does, or if the loss has no classes.
  Value count;     // Of those targets.
};

// `targets` come from checked_targets. Throws `input.shape` if they don't fit the output.
Score score(std::string_view loss, Value output, Value targets, bool may_ignore);

}  // namespace stepdown::core
