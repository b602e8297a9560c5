// Ops that move elements. Most become another view of the same memory.

#include <numeric>

#include "common/axes.hpp"
#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

View reshape(Builder& builder, const Node& node) {
  View x = builder.view(node.inputs[0]);
  std::optional<Shape> kept = strides::reshaped(x.shape, x.strides, node.output.shape);
  if (!kept) x = builder.row_major(node.inputs[0]);
  x.shape = node.output.shape;
  x.strides = kept ? std::move(*kept) : plugin::dense_strides(x.shape);
  return x;
}

View slice(Builder& builder, const Node& node) {
  View x = builder.view(node.inputs[0])
               .part(node.attributes.list(STEPDOWN_ATTR_STARTS), node.output.shape);
  const Shape& steps = node.attributes.list(STEPDOWN_ATTR_STRIDES);
  for (std::size_t axis = 0; axis < steps.size(); ++axis) {
    if (x.shape[axis] > 1) x.strides[axis] *= steps[axis];
  }
  return x;
}

View concat(Builder& builder, const Node& node) {
  View y =
      builder.allocate(node.output.type, node.output.shape, builder.view(node.inputs[0]).order());
  Shape starts(y.shape.size(), 0);
  for (const Value& input : node.inputs) {
    copy(builder, builder.view(input), y.part(starts, input.shape));
    starts[node.attributes.axis()] += input.shape[node.attributes.axis()];
  }
  return y;
}

View pad(Builder& builder, const Node& node) {
  const View x = builder.view(node.inputs[0]);
  View y = builder.allocate(node.output.type, node.output.shape, x.order());
  copy(builder, builder.view(node.inputs[1]), y);
  copy(builder, x, y.part(node.attributes.list(STEPDOWN_ATTR_PADS_BEFORE), x.shape));
  return y;
}

void bind_gather(Gather& p, std::span<const Address> at) {
  p.from = at[0];
  p.indices.data = at[1];
  p.to = at[2];
}

// With a list of indices the result lies as x does, so that resizing keeps channels last.
View gather(Builder& builder, const Node& node) {
  constexpr Index kWidestElement = 8;
  const Value& input = node.inputs[0];
  const View indices = builder.row_major(node.inputs[1]);
  const bool keeps_layout = indices.shape.size() == 1;
  const auto order_for = [&](const Value& value) {
    return keeps_layout ? builder.view(input).order()
                        : strides::row_major_order(value.shape.size());
  };
  const View x = builder.dense(input, order_for(input));
  View y = builder.allocate(x.type, node.output.shape, order_for(node.output));

  // What one index picks is contiguous, and moves in the widest pieces that it divides into.
  const std::size_t axis = node.attributes.axis();
  const Index picked_bytes = x.strides[axis] * x.width();
  const Index width = std::gcd(picked_bytes, kWidestElement);
  const Gather p{.indices = {nullptr, indices.type},
                 .count = y.count() * y.width() / width,
                 .size = x.shape[axis],
                 .inner = Divisor::of(picked_bytes / width),
                 .index_count = Divisor::of(indices.count()),
                 .node = node.id()};
  builder.launch(for_width(Kernel::gather_1, width), p.count, p, {x, indices, y}, bind_gather);
  return y;
}

View gather_gradient(Builder& builder, const Node& node) {
  const View gradient = builder.row_major(node.inputs[0]);
  const View indices = builder.row_major(node.inputs[1]);
  View y = builder.allocate(node.output.type, node.output.shape);
  fill(builder, 0, y);
  const plugin::AxisSplit split(y.shape, node.attributes.axis());
  const Gather p{.indices = {nullptr, indices.type},
                 .count = gradient.count(),
                 .size = split.size,
                 .inner = Divisor::of(split.inner),
                 .index_count = Divisor::of(indices.count())};
  builder.launch(for_type(Kernel::scatter_f32, y.type), p.count, p, {gradient, indices, y},
                 bind_gather);
  return y;
}

}  // namespace

View lower_movement(Builder& builder, const Node& node) {
  switch (node.op) {
    case STEPDOWN_OP_RESHAPE: return reshape(builder, node);
    case STEPDOWN_OP_TRANSPOSE: {
      const Shape& axes = node.attributes.list(STEPDOWN_ATTR_AXES);
      return builder.view(node.inputs[0]).select({axes.begin(), axes.end()});
    }
    case STEPDOWN_OP_SLICE: return slice(builder, node);
    case STEPDOWN_OP_EXPAND: return builder.view(node.inputs[0]).broadcast(node.output.shape);
    case STEPDOWN_OP_CONCAT: return concat(builder, node);
    case STEPDOWN_OP_PAD: return pad(builder, node);
    case STEPDOWN_OP_GATHER_GRADIENT: return gather_gradient(builder, node);
    default: return gather(builder, node);
  }
}

}  // namespace stepdown::cuda
