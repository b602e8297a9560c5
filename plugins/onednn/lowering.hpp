// Which ops go to oneDNN, and which to the lowerings of plugins/cpu. Those get what their vector
// kernels do faster, and what oneDNN doesn't have.
#pragma once

#include "plugins/onednn/compiler.hpp"

namespace stepdown::onednn {

// lowering.cpp
std::optional<Reason> refusal(const plugin::Node& node, bool has_vector_kernels);
cpu::FusionRules fusion_rules(bool has_vector_kernels);
// Whether enough of the arithmetic is oneDNN's that it needs the threads, given the vector kernels.
bool leans_on_library(const std::vector<Group>& groups);
View lower(Compiler& compiler, const Group& group);

// The rest are oneDNN's primitives.

// layers.cpp
View lower_convolution(Compiler& compiler, const Group& group);  // A transposed one too.
View lower_dense_layer(Compiler& compiler, const Group& group);
View lower_matmul(Compiler& compiler, const Group& group);
View lower_weight_gradient(Compiler& compiler, const Group& group);
// The weights in oneDNN's order of axes: [groups, out, in, ...], without the first for one group.
Layout convolution_weights(const plugin::Node& node);

// quantised_layers.cpp
View lower_quantised_layer(Compiler& compiler, const Group& group);

// functions.cpp
View add_pooling(Compiler& compiler, const plugin::Node& node, cpu::PoolKind kind,
                 const Window& window);
View add_eltwise(Compiler& compiler, const View& x, const Eltwise& function);  // `x` is dense.
View lower_softmax(Compiler& compiler, const Group& group);
View lower_layer_norm(Compiler& compiler, const Group& group);

}  // namespace stepdown::onednn
