// Composite ops: finding them in the parts that exporters write, and taking them apart again.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// The composite that computes the same as `root`, or an empty Value.
Value recognise_composite(Value root);

// `value` as ops that aren't composites, or an empty Value if it isn't one itself.
Value decompose(Value value);

}  // namespace stepdown::core
