// The ops that run as oneDNN primitives, unless a kernel of our own is faster.

#include "plugins/cpu/lowering/layers.hpp"

#include "common/axes.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::onednn {
namespace {

using plugin::Node;
using plugin::Value;

View allocate_floats(Compiler& compiler, Layout layout) {
  return compiler.allocate(STEPDOWN_FLOAT32, std::move(layout));
}

Place row_major(Compiler& compiler, const Value& value) {
  return compiler.view(value, Layout::row_major(value.shape)).place;
}

// Where a layer writes. With a residual, that is a buffer that holds it: its own, if possible.
View destination(Compiler& compiler, const Group& group, const Layout& layout, Place source) {
  if (group.residual == nullptr) return allocate_floats(compiler, layout);
  const View residual = compiler.view(*group.residual);
  if (residual.layout.same_as(layout) && residual.place.storage != source.storage &&
      compiler.may_overwrite(*group.residual, residual)) {
    return residual.with(layout);
  }
  View copy = allocate_floats(compiler, layout);
  compiler.copy(residual, copy);
  return copy;
}

// A convolution, with all that `group` adds to it.
class Layer {
 public:
  Layer(const Compiler& compiler, const Group& group, Window window, Desc weights,
        Shape weight_shape, std::int64_t channels)
      : group_(group),
        library_(compiler.library()),
        window_(std::move(window)),
        plain_weights_(std::move(weights)),
        weight_shape_(std::move(weight_shape)),
        bias_(group.head->inputs.size() > 2 ? &group.head->inputs[2] : group.bias),
        bias_desc_(bias_ != nullptr ? floats({channels}, Tag::a) : Desc()) {}

  [[nodiscard]] Description describe(const Desc& source, const Desc& destination) const {
    return library_.convolution(group_.head->op == STEPDOWN_OP_CONV_TRANSPOSE, source,
                                floats(weight_shape_, Tag::any), bias_desc_, destination, window_,
                                {group_.residual != nullptr, group_.activation});
  }

  View add(Compiler& compiler, const Description& description, Place source,
           const Layout& layout) const {
    const Desc packed = description.weights_desc(0);
    std::vector<Argument> arguments{
        {DNNL_ARG_SRC, description.src_desc(0), source},
        {DNNL_ARG_WEIGHTS, packed,
         compiler.packed(group_.head->inputs[1], Reordering{plain_weights_, packed})}};
    if (bias_ != nullptr) {
      arguments.push_back({DNNL_ARG_BIAS, bias_desc_, row_major(compiler, *bias_)});
    }
    View result = destination(compiler, group_, layout, source);
    arguments.push_back({DNNL_ARG_DST, description.dst_desc(0), result.place});
    compiler.add_primitive(description, std::move(arguments));
    return result;
  }

 private:
  const Group& group_;
  const Library& library_;
  Window window_;
  Desc plain_weights_;
  Shape weight_shape_;
  const Value* bias_;
  Desc bias_desc_;
};

// A factor of a matrix product as it is used, with `rank` axes.
View factor(Compiler& compiler, const Value& value, bool transposed, std::size_t rank) {
  Shape shape = value.shape;
  shape.insert(shape.begin(), rank - shape.size(), 1);
  std::vector<std::size_t> swap(rank);
  std::iota(swap.begin(), swap.end(), std::size_t{0});
  std::swap(swap[rank - 1], swap[rank - 2]);

  // oneDNN is fast on matrices that lie by rows or by columns, and on nothing else.
  View view = compiler.strided(value);
  view.layout.strides.insert(view.layout.strides.begin(), rank - value.shape.size(), 0);
  view.layout.shape = shape;
  const Layout by_columns = Layout::ordered(shape, swap);
  const bool keep = !view.layout.is_row_major() && view.layout.same_as(by_columns);
  view = compiler.converted(view, keep ? by_columns : Layout::row_major(shape));
  if (!transposed) return view;
  view = view.transposed(swap);
  return view.layout.is_row_major() ? view.with(Layout::row_major(view.shape())) : view;
}

// The factors and the result of a product. oneDNN 3.7 itself merges batch axes into the rows, and
// silently gets that wrong if one of them has size 1.
std::array<Desc, 3> with_fewest_axes(std::array<Layout, 3> all) {
  const auto& [a, b, y] = all;
  const auto drop = [](Layout& layout, std::size_t axis) {
    layout.shape.erase(layout.shape.begin() + static_cast<std::ptrdiff_t>(axis));
    layout.strides.erase(layout.strides.begin() + static_cast<std::ptrdiff_t>(axis));
  };
  for (std::size_t axis = y.shape.size() - 2; axis-- > 0;) {
    const std::size_t rows = y.shape.size() - 2;
    const bool joins_rows = axis + 1 == rows && b.shape[axis] == 1 && a.is_row_major();
    if (y.shape[axis] != 1 && !joins_rows) continue;
    for (Layout* each : {&all[0], &all[2]}) each->shape[rows] *= each->shape[axis];
    for (Layout& each : all) drop(each, axis);
    for (Layout* each : {&all[0], &all[2]}) {
      if (joins_rows) *each = Layout::row_major(each->shape);
    }
  }
  return {a.desc(), b.desc(), y.desc()};
}

// As a 1x1 convolution over a line of pixels, for which oneDNN packs the weights.
View dense_layer(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const bool transposed_a = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0;
  View x = factor(compiler, node.inputs[0], transposed_a, node.inputs[0].shape.size());
  x = compiler.converted(x, Layout::row_major(x.shape()));
  if (compiler.kernels() != nullptr) return own::dense_layer(compiler, group, x);

  const std::int64_t depth = x.shape().back();
  const std::int64_t columns = node.output.shape.back();
  const std::int64_t rows = node.output.count() / columns;
  const Shape weights{columns, depth, 1, 1};
  const bool transposed_b = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
  const Layer layer(compiler, group, Window::pointwise(2),
                    floats(weights, transposed_b ? Tag::oihw : Tag::iohw), weights, columns);
  const Description description = layer.describe(floats({1, depth, rows, 1}, Tag::nhwc),
                                                 floats({1, columns, rows, 1}, Tag::nhwc));
  return layer.add(compiler, description, x.place, Layout::row_major(node.output.shape));
}

View pool(Compiler& compiler, const Node& node, dnnl::algorithm algorithm, const Shape& kernel,
          const Window& window) {
  const Value& input = node.inputs[0];
  View x = compiler.view(input);
  if (compiler.kernels() != nullptr && kernel.size() <= 2 &&
      x.layout.same_as(Layout::channels_last(input.shape))) {
    using vector::PoolRow;
    const auto average = algorithm == dnnl::algorithm::pooling_avg_include_padding
                             ? PoolRow::kAverageWithPads
                             : PoolRow::kAverage;
    return own::pooling(compiler, node,
                        algorithm == dnnl::algorithm::pooling_max ? PoolRow::kMax : average, kernel,
                        window);
  }
  const bool by_rows = x.layout.is_row_major();
  const auto like_x = [&](const Shape& shape) {
    if (x.layout.block != 0) return Layout{shape, {}, x.layout.block};
    return by_rows ? Layout::row_major(shape) : Layout::channels_last(shape);
  };
  x = compiler.view(input, like_x(input.shape));
  View y = allocate_floats(compiler, like_x(node.output.shape));
  compiler.add_primitive(
      compiler.library().pooling(algorithm, x.layout.desc(), y.layout.desc(), kernel, window),
      {{DNNL_ARG_SRC, x.layout.desc(), x.place}, {DNNL_ARG_DST, y.layout.desc(), y.place}});
  return y;
}

}  // namespace

Layout convolution_weights(const Node& node) {
  const std::int64_t groups = node.attributes.integer(STEPDOWN_ATTR_GROUPS);
  Shape shape = (node.op == STEPDOWN_OP_CONV_WEIGHT_GRADIENT ? node.output : node.inputs[1]).shape;
  shape[0] /= groups;
  if (groups > 1) shape.insert(shape.begin(), groups);
  Layout layout = Layout::row_major(shape);
  if (node.op == STEPDOWN_OP_CONV_TRANSPOSE) {
    const std::size_t first = groups > 1 ? 1 : 0;
    std::swap(layout.shape[first], layout.shape[first + 1]);
    std::swap(layout.strides[first], layout.strides[first + 1]);
  }
  return layout;
}

View lower_convolution(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  if (compiler.kernels() != nullptr && has_own_kernel(node))
    return own::convolution(compiler, group);
  const Shape& in = node.inputs[0].shape;
  const Shape& out = node.output.shape;
  const Layout weights = convolution_weights(node);
  const Layer layer(compiler, group, Window::of(node), weights.desc(), weights.shape, out[1]);

  // Between our own kernels, oneDNN's blocked layouts would cost two copies.
  const auto free = [&](const Shape& shape) {
    return compiler.kernels() != nullptr ? Layout::channels_last(shape).desc()
                                         : floats(shape, Tag::any);
  };
  Description description = layer.describe(free(in), free(out));
  std::optional<Layout> source = Layout::of(description.src_desc(0), in);
  std::optional<Layout> result = Layout::of(description.dst_desc(0), out);
  if (!source || !result) {
    source = Layout::channels_last(in);
    result = Layout::channels_last(out);
    description = layer.describe(source->desc(), result->desc());
  }
  return layer.add(compiler, description, compiler.view(node.inputs[0], *source).place, *result);
}

View lower_matmul(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  if (group.attention) return own::attention(compiler, group, *group.attention);
  if (is_dense_layer(node)) return dense_layer(compiler, group);
  const std::size_t rank = node.output.shape.size();
  const View a = factor(compiler, node.inputs[0],
                        node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0, rank);
  const View b = factor(compiler, node.inputs[1],
                        node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0, rank);
  View y = allocate_floats(compiler, Layout::row_major(node.output.shape));
  const auto [left, right, result] = with_fewest_axes({a.layout, b.layout, y.layout});
  compiler.add_primitive(compiler.library().matmul(left, right, result),
                         {{DNNL_ARG_SRC, left, a.place},
                          {DNNL_ARG_WEIGHTS, right, b.place},
                          {DNNL_ARG_DST, result, y.place}});
  return y;
}

View lower_pooling(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  dnnl::algorithm algorithm = dnnl::algorithm::pooling_max;
  if (node.op == STEPDOWN_OP_AVERAGE_POOL) {
    algorithm = node.attributes.integer(STEPDOWN_ATTR_COUNT_PADS) != 0
                    ? dnnl::algorithm::pooling_avg_include_padding
                    : dnnl::algorithm::pooling_avg_exclude_padding;
  }
  return pool(compiler, node, algorithm, node.attributes.list(STEPDOWN_ATTR_KERNEL),
              Window::of(node));
}

std::optional<View> reduce_by_pooling(Compiler& compiler, const Node& node) {
  const Shape& shape = node.inputs[0].shape;
  const Shape& axes = node.attributes.list(STEPDOWN_ATTR_AXES);
  if (node.op != STEPDOWN_OP_REDUCE_MEAN || node.output.type != STEPDOWN_FLOAT32 ||
      shape.size() > 5 || axes.size() + 2 != shape.size() || axes[0] != 2 ||
      node.inputs[0].count() > INT32_MAX || compiler.view(node.inputs[0]).layout.is_row_major()) {
    return std::nullopt;
  }
  return pool(compiler, node, dnnl::algorithm::pooling_avg_exclude_padding,
              {shape.begin() + 2, shape.end()}, Window::pointwise(axes.size()));
}

View lower_softmax(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const plugin::AxisSplit split(node.output.shape, node.attributes.axis());
  if (compiler.kernels() != nullptr && node.attributes.axis() + 1 == node.output.shape.size())
    return own::softmax(compiler, node);
  const Desc data = split.inner == 1 ? floats({split.outer, split.size}, Tag::ab)
                                     : floats({split.outer, split.size, split.inner}, Tag::abc);
  const Place x = row_major(compiler, node.inputs[0]);
  View y = allocate_floats(compiler, Layout::row_major(node.output.shape));
  compiler.add_primitive(compiler.library().softmax(data, 1),
                         {{DNNL_ARG_SRC, data, x}, {DNNL_ARG_DST, data, y.place}});
  return y;
}

View lower_layer_norm(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  if (compiler.kernels() != nullptr) return own::layer_norm(compiler, node);
  const std::int64_t size = node.output.shape.back();
  const Desc data = floats({node.output.count() / size, size}, Tag::ab);
  const Desc row = floats({size}, Tag::a);
  const auto epsilon = static_cast<float>(node.attributes.real(STEPDOWN_ATTR_EPSILON));
  View y = allocate_floats(compiler, Layout::row_major(node.output.shape));
  compiler.add_primitive(compiler.library().layer_norm(data, epsilon),
                         {{DNNL_ARG_SRC, data, row_major(compiler, node.inputs[0])},
                          {DNNL_ARG_SCALE, row, row_major(compiler, node.inputs[1])},
                          {DNNL_ARG_SHIFT, row, row_major(compiler, node.inputs[2])},
                          {DNNL_ARG_DST, data, y.place}});
  return y;
}

View activate(Compiler& compiler, View x, const Activation& function) {
  if (!x.layout.is_dense()) x = compiler.converted(x, Layout::row_major(x.shape()));
  if (const auto own = own_function(function);
      own && compiler.kernels() != nullptr && !x.layout.is_padded())
    return own::activate(compiler, x, *own);
  // The order of the elements doesn't matter, but padding must stay zero.
  const Desc data =
      x.layout.is_padded() ? x.layout.desc() : floats({x.layout.stored_count()}, Tag::a);
  View y = allocate_floats(compiler, x.layout);
  compiler.add_primitive(compiler.library().activation(data, function),
                         {{DNNL_ARG_SRC, data, x.place}, {DNNL_ARG_DST, data, y.place}});
  return y;
}

}  // namespace stepdown::onednn
