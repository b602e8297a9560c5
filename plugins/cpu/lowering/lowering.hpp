// The ops that need no library, and the steps that each becomes. To lower a group is to add its
// steps to the compiler; a lowering returns where the group's result lies.
#pragma once

#include "common/axes.hpp"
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

// ---- These need Compiler::kernels() ----

View lower_matmul(Compiler& compiler, const Group& group);

std::optional<Reason> refuse_attention(const plugin::Node& node);
View lower_attention(Compiler& compiler, const Group& group);

std::optional<Reason> refuse_blocks(const plugin::Node& node);
View lower_block_matmul(Compiler& compiler, const Group& group);
View lower_block_gather(Compiler& compiler, const Group& group);

std::optional<Reason> refuse_quantised_matmul(const plugin::Node& node);
View lower_quantised_matmul(Compiler& compiler, const Group& group);
View lower_integer_matmul(Compiler& compiler, const Group& group);
View lower_recurrent(Compiler& compiler, const Group& group);

View lower_convolution(Compiler& compiler, const Group& group);
View lower_depthwise(Compiler& compiler, const Group& group);
bool suits_winograd(const plugin::Node& convolution, const VectorKernels& kernels);
View lower_winograd(Compiler& compiler, const Group& group);
View lower_conv_transpose(Compiler& compiler, const Group& group);

// ---- These work on any CPU ----

// elementwise.cpp
bool has_scalar_kernel(plugin::Op unary);
// `x` is dense. The result lies like it, and may be in its place.
void add_activation(Compiler& compiler, const Activation& activation, const View& x, Place result);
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

// attention.cpp and rotary.cpp
View lower_write_rows(Compiler& compiler, const Group& group);
View lower_rotary(Compiler& compiler, const Group& group);

// gather.cpp

// A dense tensor around one of its axes, with the others in the order in which they lie.
struct AxisLines {
  View view;
  std::vector<std::size_t> order;
  plugin::AxisSplit split;

  // For a result that differs only along that axis.
  [[nodiscard]] Layout layout_for(const Shape& shape) const {
    return Layout::ordered(shape, order);
  }
};
AxisLines lines_along(Compiler& compiler, const View& view, std::size_t axis);

inline bool is_in_range(Size index, Size size) { return index >= -size && index < size; }
inline Size from_the_start(Size index, Size size) { return index < 0 ? index + size : index; }
Place int64_indices(Compiler& compiler, const plugin::Value& indices);
// Throws for the caller, at this node, unless each is from -size to size - 1.
void check_indices(std::span<const Size> indices, Size size, std::uint64_t node);
View lower_gather(Compiler& compiler, const Group& group);
View lower_gather_gradient(Compiler& compiler, const Group& group);

// reductions.cpp and scans.cpp
View lower_reduction(Compiler& compiler, const Group& group);
View lower_scan(Compiler& compiler, const Group& group);

// rows.cpp
View lower_softmax(Compiler& compiler, const Group& group);
View lower_norm(Compiler& compiler, const Group& group);

// pooling.cpp
View add_pooling(Compiler& compiler, const plugin::Node& node, PoolKind kind, const Window& window);
View lower_pooling(Compiler& compiler, const Group& group);
View lower_pool_gradient(Compiler& compiler, const Group& group);
View lower_pool_indices(Compiler& compiler, const Group& group);

// quantisation.cpp
View lower_quantisation(Compiler& compiler, const Group& group);
View lower_quantisation_parameters(Compiler& compiler, const Group& group);

// The folder `auxiliary`
View lower_gather_elements(Compiler& compiler, const Group& group);
View lower_scatter_elements(Compiler& compiler, const Group& group);
std::optional<Reason> refuse_top_indices(const plugin::Node& node);
View lower_top_indices(Compiler& compiler, const Group& group);
View lower_suppression(Compiler& compiler, const Group& group);
View lower_resample(Compiler& compiler, const Group& group);
View lower_sample(Compiler& compiler, const Group& group);
View lower_roi_align(Compiler& compiler, const Group& group);
View lower_plain_matmul(Compiler& compiler, const Group& group);  // Of any type but float32.
View lower_fourier(Compiler& compiler, const Group& group);
View lower_atan(Compiler& compiler, const Group& group);
View lower_random(Compiler& compiler, const Group& group);

}  // namespace stepdown::cpu
