// Ops that move elements. Most become another view of the same memory.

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

View gather(Builder& builder, const Node& node) {
  const View x = builder.row_major(node.inputs[0]);
  const View indices = builder.row_major(node.inputs[1]);
  View y = builder.allocate(node.output.type, node.output.shape);
  const bool is_back = node.op == STEPDOWN_OP_GATHER_GRADIENT;
  if (is_back) fill(builder, 0, y);
  const plugin::AxisSplit split(is_back ? y.shape : x.shape, node.attributes.axis());
  const Gather p{.indices = {nullptr, indices.type},
                 .count = is_back ? x.count() : y.count(),
                 .size = split.size,
                 .inner = Divisor::of(split.inner),
                 .index_count = Divisor::of(indices.count()),
                 .node = node.id()};
  const Kernel kernel =
      is_back ? for_type(Kernel::scatter_f32, y.type) : for_width(Kernel::gather_1, y.width());
  builder.add(name_of(kernel), {x, indices, y},
              [&gpu = builder.gpu(), kernel, p](const Queue& queue, std::span<const Address> at) {
                Gather bound = p;
                bound.from = at[0];
                bound.indices.data = at[1];
                bound.to = at[2];
                bound.fault = queue.fault_on_device;
                gpu.launch(queue, kernel, p.count, &bound);
              });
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
    default: return gather(builder, node);
  }
}

}  // namespace stepdown::cuda
