// The rewrites that help every backend.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// Recognises composites, folds constant scales and shifts (batch norm, for one) into the
// convolution or layer norm before them, folds transposes into matrix products, and widens 16-bit
// statistics.
Graph simplify(Graph graph, Evaluator evaluator);

// Only the scales and shifts, for a graph that has been widened since.
Graph fold_scales(Graph graph, Evaluator evaluator);

}  // namespace stepdown::core
