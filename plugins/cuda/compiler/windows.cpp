// Pooling, and the geometry that it shares with convolutions.

#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {

Window window_of(const Node& node, const Shape& kernel, const View& x, const View& y) {
  Window p{.op = node.op,
           .x = {nullptr, x.type},
           .y = {nullptr, y.type},
           .count = y.count(),
           .channels = Divisor::of(y.shape[1]),
           .in = {1, 1, 1},
           .kernel = {1, 1, 1},
           .strides = {1, 1, 1},
           .x_strides = {x.strides[0], x.strides[1]},
           .channels_last = !y.is_row_major()};
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    const std::size_t to = 3 - kernel.size() + axis;
    p.out[to] = Divisor::of(y.shape[2 + axis]);
    p.in[to] = x.shape[2 + axis];
    p.x_strides[2 + to] = x.strides[2 + axis];
    p.kernel[to] = kernel[axis];
    p.strides[to] = node.attributes.list(STEPDOWN_ATTR_STRIDES)[axis];
    p.dilations[to] = node.attributes.list(STEPDOWN_ATTR_DILATIONS)[axis];
    p.pads[to] = node.attributes.list(STEPDOWN_ATTR_PADS_BEFORE)[axis];
  }
  return p;
}

View lower_pool(Builder& builder, const Node& node) {
  const View x = builder.view(node.inputs[0]);
  const std::size_t rank = x.shape.size();
  View y = builder.allocate(
      node.output.type, node.output.shape,
      x.strides[1] == 1 ? strides::channels_last_order(rank) : strides::row_major_order(rank));
  Window p = window_of(node, node.attributes.list(STEPDOWN_ATTR_KERNEL), x, y);
  p.count_pads =
      node.op == STEPDOWN_OP_AVERAGE_POOL && node.attributes.integer(STEPDOWN_ATTR_COUNT_PADS) != 0;
  builder.launch(for_type(Kernel::pool_f32, x.type), p.count, p, {x, y}, bind_window);
  return y;
}

void bind_window(Window& window, std::span<const Address> addresses) {
  window.x.data = addresses[0];
  window.y.data = addresses[1];
  if (window.weights.type != 0) window.weights.data = addresses[2];
  if (window.bias.type != 0) window.bias.data = addresses[3];
}

}  // namespace stepdown::cuda
