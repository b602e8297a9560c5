// Ops that move elements. Most only make a new view, and leave the moving to whoever reads it.

#include <algorithm>

#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::cpu {
namespace {

using plugin::Node;

// Whole blocks of channels are rows of a plain matrix: [batch, all the rest].
View as_rows(const View& view) {
  return view.with(
      Layout::row_major({view.shape()[0], element_count(view.shape()) / view.shape()[0]}));
}

std::optional<View> concat_blocks(Compiler& compiler, const Node& node) {
  const std::int64_t block = compiler.view(node.inputs[0]).layout.block;
  const auto whole_blocks = [&](const plugin::Value& part) { return part.shape[1] % block == 0; };
  if (block == 0 || node.attributes.axis() != 1 ||
      !std::all_of(node.inputs.begin(), node.inputs.end(), whole_blocks)) {
    return std::nullopt;
  }
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::blocked(node.output.shape, block));
  std::int64_t start = 0;
  for (const plugin::Value& part : node.inputs) {
    const View rows = as_rows(compiler.view(part, Layout::blocked(part.shape, block)));
    compiler.copy(rows, as_rows(result).part({0, start}, rows.shape()));
    start += rows.shape()[1];
  }
  return result;
}

}  // namespace

View lower_reshape(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const View x = compiler.view(node.inputs[0]);
  if (const auto layout = x.layout.reshaped(node.output.shape)) return x.with(*layout);
  return compiler.row_major(node.inputs[0]).with(Layout::row_major(node.output.shape));
}

View lower_transpose(Compiler& compiler, const Group& group) {
  const Shape& axes = group.head->attributes.list(STEPDOWN_ATTR_AXES);
  return compiler.strided(group.head->inputs[0]).transposed({axes.begin(), axes.end()});
}

View lower_slice(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  View view = compiler.strided(node.inputs[0])
                  .part(node.attributes.list(STEPDOWN_ATTR_STARTS), node.output.shape);
  for (std::size_t axis = 0; axis < view.shape().size(); ++axis) {
    view.layout.strides[axis] *= node.attributes.list(STEPDOWN_ATTR_STRIDES)[axis];
  }
  return view;
}

View lower_expand(Compiler& compiler, const Group& group) {
  return compiler.strided(group.head->inputs[0]).broadcast(group.head->output.shape);
}

View lower_concat(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  if (const auto blocked = concat_blocks(compiler, node)) return *blocked;
  const auto largest =
      std::max_element(node.inputs.begin(), node.inputs.end(),
                       [](const auto& a, const auto& b) { return a.count() < b.count(); });
  // The result lies like the largest part, whose copy is then the simplest.
  const auto order = compiler.strided(*largest).layout.order();
  View result = compiler.allocate(node.output.type, Layout::ordered(node.output.shape, order));
  Shape starts(node.output.shape.size(), 0);
  for (const plugin::Value& part : node.inputs) {
    compiler.copy(compiler.strided(part), result.part(starts, part.shape));
    starts[node.attributes.axis()] += part.shape[node.attributes.axis()];
  }
  return result;
}

View lower_pad(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const View x = compiler.strided(node.inputs[0]);
  View result = compiler.allocate(x.type, Layout::ordered(node.output.shape, x.layout.order()));
  const View filling = compiler.strided(node.inputs[1]);
  compiler.copy(filling.broadcast(result.shape()), result);
  compiler.copy(x, result.part(node.attributes.list(STEPDOWN_ATTR_PADS_BEFORE), x.shape()));
  return result;
}

}  // namespace stepdown::cpu
