#include "plugins/cpu/lowering/window.hpp"

namespace stepdown::cpu {
namespace {

Shape kernel_sizes(const plugin::Node& node) {
  switch (node.op) {
    case STEPDOWN_OP_CONV:
    case STEPDOWN_OP_CONV_TRANSPOSE:
    case STEPDOWN_OP_QUANTIZED_CONV: return spatial_sizes(node.inputs[1].shape);
    case STEPDOWN_OP_CONV_WEIGHT_GRADIENT: return spatial_sizes(node.output.shape);
    default: return node.attributes.list(STEPDOWN_ATTR_KERNEL);
  }
}

}  // namespace

Window Window::of(const plugin::Node& node) {
  return {.kernel = kernel_sizes(node),
          .strides = node.attributes.list(STEPDOWN_ATTR_STRIDES),
          .dilations = node.attributes.list(STEPDOWN_ATTR_DILATIONS),
          .pads_before = node.attributes.list(STEPDOWN_ATTR_PADS_BEFORE),
          .pads_after = node.attributes.list(STEPDOWN_ATTR_PADS_AFTER)};
}

Window Window::plain(const Shape& kernel) {
  const Shape ones(kernel.size(), 1);
  const Shape zeros(kernel.size(), 0);
  return {.kernel = kernel,
          .strides = ones,
          .dilations = ones,
          .pads_before = zeros,
          .pads_after = zeros};
}

void Window::set_axis(std::size_t axis, const Window& other, std::size_t others_axis) {
  kernel[axis] = other.kernel[others_axis];
  strides[axis] = other.strides[others_axis];
  dilations[axis] = other.dilations[others_axis];
  pads_before[axis] = other.pads_before[others_axis];
  pads_after[axis] = other.pads_after[others_axis];
}

Window2d Window::in_2d() const {
  const bool is_line = kernel.size() == 1;
  return {.height = is_line ? 1 : kernel[0],
          .width = kernel.back(),
          .stride_y = is_line ? 1 : strides[0],
          .stride_x = strides.back(),
          .dilation_y = is_line ? 1 : dilations[0],
          .dilation_x = dilations.back(),
          .pad_top = is_line ? 0 : pads_before[0],
          .pad_left = pads_before.back()};
}

}  // namespace stepdown::cpu
