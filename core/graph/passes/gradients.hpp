// Differentiation in reverse, as more nodes of the same graph.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// Where the result depends on a weight through an op that has no gradient.
struct NoGradient {
  std::vector<Origin> origins;
};

// The gradient of a scalar with respect to each of `weights`; an empty Value for one that it
// doesn't depend on. A composite without a gradient of its own is differentiated through its parts.
// The new nodes have the origins of those that they come from. Throws NoGradient.
std::vector<Value> gradients(Value result, const std::vector<Value>& weights);

}  // namespace stepdown::core
