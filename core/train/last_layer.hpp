// What a model's output was last computed by, which decides how a loss must read it.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// Whether every element comes from that op, and has since only been moved: reshaped, transposed,
// picked, joined or cast. Exporters put such nodes after a softmax, and so do people.
bool ends_in(Op op, Value output);

// These give scores whose sigmoid or softmax is the output, if it ends in that op. Otherwise they
// give the output, which is then such scores already.
Value without_sigmoid(Value output);
Value without_softmax(Value output);

// Whether the last axis is that of a linear layer's features, perhaps with a bias or a scale.
bool ends_in_a_linear_layer(Value output);

}  // namespace stepdown::core
