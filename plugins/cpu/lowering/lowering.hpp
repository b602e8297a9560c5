// The ops that need no library, and the steps that each becomes. To lower a group is to add its
// steps to the compiler; a lowering returns where the group's result lies.
#pragma once

#include "plugins/cpu/compiler/compiler.hpp"
#include "plugins/cpu/lowering/window.hpp"

namespace stepdown::cpu {

// ---- Any op, by the table in lowering.cpp ----

// Nothing if `lower` can take the node, given the vector kernels.
std::optional<Reason> refusal(const plugin::Node& node);
View lower(Compiler& compiler, const Group& group);

// Checks, for a plugin that has other kernels for an op.
std::optional<Reason> refuse_unknown_types(const plugin::Node& node);
std::optional<Reason> refuse_unless_float32(const plugin::Node& node);
std::optional<Reason> refuse_empty_windows(const plugin::Node& node);

// ---- These need Compiler::kernels() ----

View lower_matmul(Compiler& compiler, const Group& group);
View lower_attention(Compiler& compiler, const Group& group, const Attention& parts);

View lower_convolution(Compiler& compiler, const Group& group);
View lower_depthwise(Compiler& compiler, const Group& group);
bool suits_winograd(const plugin::Node& convolution, const VectorKernels& kernels);
View lower_winograd(Compiler& compiler, const Group& group);
View lower_conv_transpose(Compiler& compiler, const Group& group);

// pooling.cpp
PoolKind pool_kind(const plugin::Node& node);
View add_pooling(Compiler& compiler, const plugin::Node& node, PoolKind kind, const Window& window);
View lower_pooling(Compiler& compiler, const Group& group);
View lower_pool_gradient(Compiler& compiler, const Group& group);

// Whether `add_pooling` can read such an input with no copy.
inline bool can_pool_in_place(const Layout& input) {
  return input.shape.size() <= 4 && input.is_channels_last();
}

// rows.cpp
View lower_softmax(Compiler& compiler, const Group& group);
View lower_layer_norm(Compiler& compiler, const Group& group);

// elementwise.cpp. `x` is dense, and has no padding.
View add_activation(Compiler& compiler, const View& x, const Activation& activation);

// ---- These work on any CPU ----

// elementwise.cpp. But `lower_unary` does need them for a float32 op that has a vector_activation.
bool has_scalar_kernel(plugin::Op unary);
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

// gather.cpp
View lower_gather(Compiler& compiler, const Group& group);
View lower_gather_gradient(Compiler& compiler, const Group& group);

// reductions.cpp
View lower_reduction(Compiler& compiler, const Group& group);
View lower_scan(Compiler& compiler, const Group& group);
// Whether a reduction is better done as a pooling: the mean of each channel of a small image, which
// lies like `input`.
bool suits_pooling(const plugin::Node& reduction, const Layout& input);

// pooling.cpp
View lower_pool_indices(Compiler& compiler, const Group& group);

// quantisation.cpp
const IntegerKernels& integer_kernels(const Compiler& compiler);
View lower_quantisation(Compiler& compiler, const Group& group);

}  // namespace stepdown::cpu
