// Ops that move elements. Most only make a new view, and leave the moving to whoever reads it.

#include <algorithm>

#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/padding.hpp"

namespace stepdown::cpu {

using plugin::Node;

View lower_reshape(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const View x = compiler.view(node.inputs[0]);
  if (const auto layout = x.layout.reshaped(node.output.shape)) return x.with(*layout);
  return compiler.row_major(node.inputs[0]).with(Layout::row_major(node.output.shape));
}

View lower_transpose(Compiler& compiler, const Group& group) {
  const Shape& axes = group.head->attributes.list(STEPDOWN_ATTR_AXES);
  return compiler.view(group.head->inputs[0]).transposed({axes.begin(), axes.end()});
}

View lower_slice(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  View view = compiler.view(node.inputs[0])
                  .part(node.attributes.list(STEPDOWN_ATTR_STARTS), node.output.shape);
  for (std::size_t axis = 0; axis < view.shape().size(); ++axis) {
    view.layout.strides[axis] *= node.attributes.list(STEPDOWN_ATTR_STRIDES)[axis];
  }
  return view;
}

View lower_expand(Compiler& compiler, const Group& group) {
  return compiler.view(group.head->inputs[0]).broadcast(group.head->output.shape);
}

View lower_concat(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const auto largest =
      std::max_element(node.inputs.begin(), node.inputs.end(),
                       [](const auto& a, const auto& b) { return a.count() < b.count(); });
  // The result lies like the largest part, whose copy is then the simplest.
  const auto order = compiler.view(*largest).layout.order();
  View result = compiler.allocate(node.output.type, Layout::ordered(node.output.shape, order));
  Shape starts(node.output.shape.size(), 0);
  for (const plugin::Value& part : node.inputs) {
    compiler.copy(compiler.view(part), result.part(starts, part.shape));
    starts[node.attributes.axis()] += part.shape[node.attributes.axis()];
  }
  return result;
}

View lower_pad(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const View x = compiler.view(node.inputs[0]);
  return padded(compiler, x, node.attributes.list(STEPDOWN_ATTR_PADS_BEFORE),
                Layout::ordered(node.output.shape, x.layout.order()),
                compiler.view(node.inputs[1]));
}

}  // namespace stepdown::cpu
