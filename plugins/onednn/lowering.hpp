// Which ops go to oneDNN, and which to the lowerings of plugins/cpu. Those get what their vector
// kernels do faster, and all that has no weights: oneDNN's activations, softmax and pooling turn
// NaN into numbers.
#pragma once

#include "plugins/onednn/compiler.hpp"

namespace stepdown::onednn {

// lowering.cpp
std::optional<Reason> refusal(const plugin::Node& node, bool has_vector_kernels);
cpu::FusionRules fusion_rules(bool has_vector_kernels);
View lower(Compiler& compiler, const Group& group);

// The rest are oneDNN's primitives.

// layers.cpp
View lower_convolution(Compiler& compiler, const Group& group);  // A transposed one too.
View lower_dense_layer(Compiler& compiler, const Group& group);
View lower_matmul(Compiler& compiler, const Group& group);
// The weights in oneDNN's order of axes: [groups, out, in, ...], without the first for one group.
Layout convolution_weights(const plugin::Node& node);

// quantised_layers.cpp
View lower_quantised_layer(Compiler& compiler, const Group& group);

// weight_gradient.cpp
View lower_weight_gradient(Compiler& compiler, const Group& group);

}  // namespace stepdown::onednn
