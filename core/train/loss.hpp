// The nodes of each loss.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// Three scalars of one type.
struct Score {
  Value loss;      // A mean over the targets that count, or 0 if none does.
  Value accuracy;  // NaN if none does, or if the loss has no classes.
  Value count;     // Of those targets.
};

// `targets` come from checked_targets. Throws `input.shape` if they don't fit the output.
Score score(std::string_view loss, Value output, Value targets, bool may_ignore);

}  // namespace stepdown::core
