// oneDNN's primitives that have no weights to pack: pooling, activations and normalisations.

#include "common/axes.hpp"
#include "plugins/onednn/lowering.hpp"

namespace stepdown::onednn {
namespace {

dnnl::algorithm pooling_algorithm(cpu::PoolKind kind) {
  if (kind == cpu::PoolKind::kMax) return dnnl::algorithm::pooling_max;
  if (kind == cpu::PoolKind::kAverage) return dnnl::algorithm::pooling_avg_exclude_padding;
  return dnnl::algorithm::pooling_avg_include_padding;
}

}  // namespace

View add_pooling(Compiler& compiler, const plugin::Node& node, cpu::PoolKind kind,
                 const Window& window) {
  const plugin::Value& input = node.inputs[0];
  const Layout given = compiler.view(input).layout;
  const auto laid_out_alike = [&](const Shape& shape) {
    if (given.is_blocked()) return Layout::blocked(shape, given.block);
    return given.is_row_major() ? Layout::row_major(shape) : Layout::channels_last(shape);
  };
  const View x = compiler.view(input, laid_out_alike(input.shape));
  View result = compiler.allocate(STEPDOWN_FLOAT32, laid_out_alike(node.output.shape));
  const Desc source = desc_of(x.layout);
  const Desc destination = desc_of(result.layout);
  compiler.add_primitive(
      compiler.library().pooling(pooling_algorithm(kind), source, destination, window),
      {{DNNL_ARG_SRC, source, x.place}, {DNNL_ARG_DST, destination, result.place}});
  return result;
}

View add_eltwise(Compiler& compiler, const View& x, const Eltwise& function) {
  // The order of the elements doesn't matter, but padding must stay zero.
  const Desc data =
      x.layout.is_padded() ? desc_of(x.layout) : floats({x.layout.stored_count()}, Tag::a);
  View result = compiler.allocate(STEPDOWN_FLOAT32, x.layout);
  compiler.add_primitive(compiler.library().eltwise(data, function),
                         {{DNNL_ARG_SRC, data, x.place}, {DNNL_ARG_DST, data, result.place}});
  return result;
}

View lower_softmax(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const plugin::AxisSplit split(node.output.shape, node.attributes.axis());
  const Desc data = split.inner == 1 ? floats({split.outer, split.size}, Tag::ab)
                                     : floats({split.outer, split.size, split.inner}, Tag::abc);
  const View x = compiler.row_major(node.inputs[0]);
  View result = compiler.allocate(STEPDOWN_FLOAT32, x.layout);
  compiler.add_primitive(compiler.library().softmax(data, 1),
                         {{DNNL_ARG_SRC, data, x.place}, {DNNL_ARG_DST, data, result.place}});
  return result;
}

View lower_layer_norm(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const View x = compiler.row_major(node.inputs[0]);
  const View scale = compiler.row_major(node.inputs[1]);
  const View shift = compiler.row_major(node.inputs[2]);
  const auto epsilon = static_cast<float>(node.attributes.real(STEPDOWN_ATTR_EPSILON));
  const Size size = node.output.shape.back();
  const Desc data = floats({node.output.count() / size, size}, Tag::ab);
  const Desc row = floats({size}, Tag::a);

  View result = compiler.allocate(STEPDOWN_FLOAT32, x.layout);
  compiler.add_primitive(compiler.library().layer_norm(data, epsilon),
                         {{DNNL_ARG_SRC, data, x.place},
                          {DNNL_ARG_SCALE, row, scale.place},
                          {DNNL_ARG_SHIFT, row, shift.place},
                          {DNNL_ARG_DST, data, result.place}});
  return result;
}

}  // namespace stepdown::onednn
