// Depthwise convolutions and max pools of pictures, on kernels/plane_windows.cuh.

#include <cmath>

#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

// A thread walks its whole window. Past this, a library's kernels that share the loads are faster.
constexpr Index kMaxPlaneTaps = 49;

bool is_depthwise(const Node& node) {
  if (node.op != STEPDOWN_OP_CONV) return false;
  const Index groups = node.attributes.integer(STEPDOWN_ATTR_GROUPS);
  return groups > 1 && groups == node.inputs[0].shape[1] && groups == node.output.shape[1];
}

Shape kernel_size_of(const Node& node) {
  if (node.op == STEPDOWN_OP_MAX_POOL) return node.attributes.list(STEPDOWN_ATTR_KERNEL);
  return {node.inputs[1].shape.begin() + 2, node.inputs[1].shape.end()};
}

bool is_plane_window(const Node& node, const View& x) {
  if (node.op != STEPDOWN_OP_MAX_POOL && !is_depthwise(node)) return false;
  return element_count(kernel_size_of(node)) <= kMaxPlaneTaps && has_plane_geometry(node, x);
}

}  // namespace

bool has_plane_geometry(const Node& node, const View& x) {
  if (x.shape.size() != 4 || !has_vector_kernels(x.type)) return false;
  // Below this, a place in the padded plane fits 32 bits.
  constexpr Index kMaxStep = 1 << 16;
  for (const auto id : {STEPDOWN_ATTR_STRIDES, STEPDOWN_ATTR_DILATIONS, STEPDOWN_ATTR_PADS_BEFORE,
                        STEPDOWN_ATTR_PADS_AFTER}) {
    if (std::ranges::max(node.attributes.list(id)) > kMaxStep) return false;
  }
  return x.has_small_offsets() && node.output.count() <= kMaxSmallIndex;
}

PlaneWindow plane_geometry(const Node& node, const View& x, const View& y, Index channels_each) {
  const Shape kernel = kernel_size_of(node);
  const auto narrow = [](Index size) { return static_cast<int>(size); };
  PlaneWindow p{.count = narrow(y.count() / channels_each),
                .channels = narrow(y.shape[1]),
                .channel_groups = Divisor::of(y.shape[1] / channels_each)};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    p.out[axis] = Divisor::of(y.shape[2 + axis]);
    p.in[axis] = narrow(x.shape[2 + axis]);
    p.kernel[axis] = narrow(kernel[axis]);
    p.strides[axis] = narrow(node.attributes.list(STEPDOWN_ATTR_STRIDES)[axis]);
    p.dilations[axis] = narrow(node.attributes.list(STEPDOWN_ATTR_DILATIONS)[axis]);
    p.pads[axis] = narrow(node.attributes.list(STEPDOWN_ATTR_PADS_BEFORE)[axis]);
  }
  std::ranges::transform(x.strides, p.x_strides, narrow);
  return p;
}

ClipRange take_clip(Tail& tail) {
  const Node* next = tail.empty() ? nullptr : tail.front().node;
  if (next == nullptr || (next->op != STEPDOWN_OP_RELU && next->op != STEPDOWN_OP_CLIP))
    return {-HUGE_VAL, HUGE_VAL};
  tail = tail.subspan(1);
  if (next->op == STEPDOWN_OP_RELU) return {0, HUGE_VAL};
  return {next->attributes.real(STEPDOWN_ATTR_ALPHA), next->attributes.real(STEPDOWN_ATTR_BETA)};
}

std::optional<View> lower_plane_window(Builder& builder, const Node& node, Tail& tail) {
  const View x = builder.view(node.inputs[0]);
  if (!is_plane_window(node, x)) return std::nullopt;
  const bool channels_last = x.strides[1] == 1;
  const View y = builder.allocate(
      x.type, node.output.shape,
      channels_last ? strides::channels_last_order(4) : strides::row_major_order(4));
  const bool in_vectors = x.has_vectors_along(1);
  PlaneWindow p = plane_geometry(node, x, y, in_vectors ? x.vector_length() : 1);
  p.channels_last = channels_last;
  const ClipRange range = take_clip(tail);
  p.least = static_cast<float>(range.least);
  p.most = static_cast<float>(range.most);

  Views views{x, y};
  if (node.op == STEPDOWN_OP_CONV) views.push_back(builder.dense(node.inputs[1], {1, 2, 3, 0}));
  if (node.inputs.size() > 2) views.push_back(builder.row_major(node.inputs[2]));
  const Kernel kernel = in_vectors ? Kernel::plane_window_vectors_f32 : Kernel::plane_window_f32;
  builder.launch(for_stored(kernel, x.type), p.count, p, views,
                 [](PlaneWindow& bound, std::span<const Address> at) {
                   bound.x = at[0];
                   bound.y = at[1];
                   bound.weights = at[2];
                   bound.bias = at[3];
                 });
  return y;
}

}  // namespace stepdown::cuda
