// Ops that move elements. Most only make a new view, and leave the moving to whoever reads it.

#include <cstring>

#include "common/axes.hpp"
#include "common/strides.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::onednn {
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
  View result = compiler.allocate(STEPDOWN_FLOAT32, {node.output.shape, {}, block});
  std::int64_t start = 0;
  for (const plugin::Value& part : node.inputs) {
    const View rows = as_rows(compiler.view(part, {part.shape, {}, block}));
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
  return compiler.view(node.inputs[0], Layout::row_major(x.shape()))
      .with(Layout::row_major(node.output.shape));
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
  View result = compiler.allocate(
      node.output.type,
      Layout::ordered(node.output.shape, compiler.strided(*largest).layout.order()));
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
  compiler.copy(compiler.strided(node.inputs[1]).broadcast(result.shape()), result);
  compiler.copy(x, result.part(node.attributes.list(STEPDOWN_ATTR_PADS_BEFORE), x.shape()));
  return result;
}

View lower_gather(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const plugin::Value& picks = node.inputs[1];
  // With a list of indices the axes stay as they are, and may lie in any order.
  const Shape& shape = node.inputs[0].shape;
  const strides::Order order = picks.shape.size() == 1
                                   ? compiler.strided(node.inputs[0]).layout.order()
                                   : strides::row_major_order(shape.size());
  const View x = compiler.view(node.inputs[0], Layout::ordered(shape, order));
  const View indices = compiler.converted(compiler.converted(compiler.view(picks), STEPDOWN_INT64),
                                          Layout::row_major(picks.shape));
  View y =
      compiler.allocate(x.type, picks.shape.size() == 1 ? Layout::ordered(node.output.shape, order)
                                                        : Layout::row_major(node.output.shape));

  const plugin::AxisSplit split(x.transposed(order).shape(),
                                std::ranges::find(order, node.attributes.axis()) - order.begin());
  auto kernel = [split, count = picks.count(), run = split.inner * x.width(), id = node.id()](
                    std::span<std::byte* const> data, dnnl::stream& /*stream*/) {
    const auto* index = reinterpret_cast<const std::int64_t*>(data[2]);
    for (const std::int64_t each : std::span(index, static_cast<std::size_t>(count))) {
      if (each < -split.size || each >= split.size) {
        throw plugin::index_out_of_range(each, split.size, id);
      }
    }
    parallel_for(split.outer * count, split.inner, [&](std::int64_t begin, std::int64_t end) {
      const auto move = [&](auto bytes) {
        const std::byte* from = data[1] + begin / count * split.size * run;
        for (std::int64_t i = begin, at = begin % count; i < end; ++i, ++at) {
          if (at == count) at = 0, from += split.size * run;
          std::memcpy(data[0] + i * run,
                      from + (index[at] < 0 ? index[at] + split.size : index[at]) * run, bytes);
        }
      };
      run == 4 ? move(std::integral_constant<std::size_t, 4>())
               : move(static_cast<std::size_t>(run));
    });
  };
  compiler.add_kernel("gather", {y.place, x.place, indices.place}, kernel);
  return y;
}

}  // namespace stepdown::onednn
