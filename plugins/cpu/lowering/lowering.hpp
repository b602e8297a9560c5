// What the plugin takes, and the steps that each op becomes.
#pragma once

#include "plugins/cpu/compiler/compiler.hpp"

namespace stepdown::onednn {

std::optional<Reason> refusal(const plugin::Node& node, bool has_own_kernels);

// Adds a group's steps, and returns where its result lies.
View lower(Compiler& compiler, const Group& group);

// layers.cpp: oneDNN's primitives.
View lower_convolution(Compiler& compiler, const Group& group);
View lower_matmul(Compiler& compiler, const Group& group);
View lower_pooling(Compiler& compiler, const Group& group);
View lower_softmax(Compiler& compiler, const Group& group);
View lower_layer_norm(Compiler& compiler, const Group& group);
View activate(Compiler& compiler, View x, const Activation& function);
// Nothing unless the reduction is over the spatial axes of a layer's result.
std::optional<View> reduce_by_pooling(Compiler& compiler, const plugin::Node& node);

// The weights in oneDNN's order of axes: [groups, out, in, ...], without the first for one group.
Layout convolution_weights(const plugin::Node& node);

// quantised.cpp
View lower_quantisation(Compiler& compiler, const Group& group);
View lower_quantised_layer(Compiler& compiler, const Group& group);

// gradients.cpp
View lower_gather_gradient(Compiler& compiler, const Group& group);
View lower_weight_gradient(Compiler& compiler, const Group& group);
View lower_pool_gradient(Compiler& compiler, const Group& group);

// elementwise.cpp
bool has_own_unary_kernel(plugin::Op op);
View lower_unary(Compiler& compiler, const Group& group);
View lower_cast(Compiler& compiler, const Group& group);
View lower_binary(Compiler& compiler, const Group& group);
View lower_where(Compiler& compiler, const Group& group);

// movement.cpp
View lower_reshape(Compiler& compiler, const Group& group);
View lower_transpose(Compiler& compiler, const Group& group);
View lower_slice(Compiler& compiler, const Group& group);
View lower_expand(Compiler& compiler, const Group& group);
View lower_concat(Compiler& compiler, const Group& group);
View lower_pad(Compiler& compiler, const Group& group);
View lower_gather(Compiler& compiler, const Group& group);

// reductions.cpp
View lower_reduction(Compiler& compiler, const Group& group);
View lower_scan(Compiler& compiler, const Group& group);
View lower_pool_indices(Compiler& compiler, const Group& group);

}  // namespace stepdown::onednn
