// The rewrites that help every backend.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// Recognises composites, folds constant scales and shifts (batch norm, for one) into the
// convolution or layer norm before them, and folds transposes into matrix products.
Graph simplify(Graph graph, Evaluator evaluator);

}  // namespace stepdown::core
