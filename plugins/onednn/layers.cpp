// oneDNN's convolutions and matrix products.

#include "common/strides.hpp"
#include "plugins/onednn/lowering.hpp"

namespace stepdown::onednn {
namespace {

using plugin::Node;
using plugin::Value;

// Where a layer writes. oneDNN adds to what is there, so with a residual that is a buffer that
// holds the residual: the one that it lies in, if possible.
View destination_of(Compiler& compiler, const Group& group, const Layout& layout, Place source) {
  if (group.residual == nullptr) return compiler.allocate(STEPDOWN_FLOAT32, layout);
  const View residual = compiler.view(*group.residual);
  if (residual.layout.same_as(layout) && residual.place.storage != source.storage &&
      compiler.may_overwrite(*group.residual, residual)) {
    return residual.with(layout);
  }
  View copy = compiler.allocate(STEPDOWN_FLOAT32, layout);
  compiler.copy(residual, copy);
  return copy;
}

// A convolution, with all that `group` adds to it.
class Layer {
 public:
  Layer(Compiler& compiler, const Group& group, Window window, Desc plain_weights,
        Shape weight_shape, Size channels)
      : compiler_(compiler),
        group_(group),
        window_(std::move(window)),
        plain_weights_(std::move(plain_weights)),
        weight_shape_(std::move(weight_shape)),
        bias_(group.bias != nullptr ? floats({channels}, Tag::a) : Desc()) {}

  // oneDNN chooses the layout of the weights, and of a tensor that is described as Tag::any.
  [[nodiscard]] Description describe(const Desc& source, const Desc& destination) const {
    PostOps post{.add_destination = group_.residual != nullptr};
    if (group_.activation != nullptr) post.activation = eltwise_of(*group_.activation);
    const bool transposed = group_.head->op == STEPDOWN_OP_CONV_TRANSPOSE;
    const Desc weights = floats(weight_shape_, Tag::any);
    return compiler_.library().convolution(transposed, source, weights, bias_, destination, window_,
                                           post);
  }

  [[nodiscard]] View add(const Description& description, Place source,
                         const Layout& result_layout) const {
    const Desc packed = description.weights_desc(0);
    const Place weights = compiler_.reordered(group_.head->inputs[1], plain_weights_, packed);
    std::vector<Argument> arguments{{DNNL_ARG_SRC, description.src_desc(0), source},
                                    {DNNL_ARG_WEIGHTS, packed, weights}};
    if (group_.bias != nullptr)
      arguments.push_back({DNNL_ARG_BIAS, bias_, compiler_.row_major(*group_.bias).place});
    View result = destination_of(compiler_, group_, result_layout, source);
    arguments.push_back({DNNL_ARG_DST, description.dst_desc(0), result.place});
    compiler_.add_primitive(description, std::move(arguments));
    return result;
  }

 private:
  Compiler& compiler_;
  const Group& group_;
  Window window_;
  Desc plain_weights_;
  Shape weight_shape_;
  Desc bias_;
};

// A factor of a matrix product as it is used, with `rank` axes.
View factor_of(Compiler& compiler, const Value& value, bool transposed, std::size_t rank) {
  const std::size_t missing_axes = rank - value.shape.size();
  View view = compiler.strided(value);
  view.layout.shape.insert(view.layout.shape.begin(), missing_axes, 1);
  view.layout.strides.insert(view.layout.strides.begin(), missing_axes, 0);
  strides::Order last_two_swapped = strides::row_major_order(rank);
  std::swap(last_two_swapped[rank - 1], last_two_swapped[rank - 2]);

  // oneDNN is fast on matrices that lie by rows or by columns, and on nothing else.
  const Layout by_columns = Layout::ordered(view.shape(), last_two_swapped);
  const bool lies_by_columns = !view.layout.is_row_major() && view.layout.same_as(by_columns);
  view = compiler.converted(view, lies_by_columns ? by_columns : Layout::row_major(view.shape()));
  if (!transposed) return view;
  view = view.transposed(last_two_swapped);
  // An axis of size 1 may now have a stride that oneDNN doesn't expect.
  return view.layout.is_row_major() ? view.with(Layout::row_major(view.shape())) : view;
}

// Drops the batch axes of size 1, and merges into the rows those that the right factor doesn't
// have. oneDNN 3.7 does that merging itself, and silently gets it wrong if one of the axes has
// size 1.
void drop_batch_axes(Layout& left, Layout& right, Layout& result) {
  for (std::size_t axis = result.shape.size() - 2; axis-- > 0;) {
    const std::size_t rows = result.shape.size() - 2;
    const bool joins_rows = axis + 1 == rows && right.shape[axis] == 1 && left.is_row_major();
    if (result.shape[axis] != 1 && !joins_rows) continue;

    left.shape[rows] *= left.shape[axis];
    result.shape[rows] *= result.shape[axis];
    for (Layout* layout : {&left, &right, &result}) {
      layout->shape.erase(layout->shape.begin() + static_cast<std::ptrdiff_t>(axis));
      layout->strides.erase(layout->strides.begin() + static_cast<std::ptrdiff_t>(axis));
    }
    if (!joins_rows) continue;
    left = Layout::row_major(left.shape);
    result = Layout::row_major(result.shape);
  }
}

}  // namespace

Layout convolution_weights(const Node& node) {
  const Value& weights = node.op == STEPDOWN_OP_CONV_WEIGHT_GRADIENT ? node.output : node.inputs[1];
  const Size groups = node.attributes.integer(STEPDOWN_ATTR_GROUPS);
  Shape shape = weights.shape;
  shape[0] /= groups;
  if (groups > 1) shape.insert(shape.begin(), groups);
  Layout layout = Layout::row_major(shape);
  if (node.op == STEPDOWN_OP_CONV_TRANSPOSE) {  // Its weights are [in, out, ...].
    const std::size_t first = groups > 1 ? 1 : 0;
    std::swap(layout.shape[first], layout.shape[first + 1]);
    std::swap(layout.strides[first], layout.strides[first + 1]);
  }
  return layout;
}

View lower_convolution(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const Shape& in = node.inputs[0].shape;
  const Shape& out = node.output.shape;
  const Layout weights = convolution_weights(node);
  const Layer layer(compiler, group, Window::of(node), desc_of(weights), weights.shape, out[1]);

  // Between the vector kernels, oneDNN's blocked layouts would cost two copies.
  const auto wanted = [&](const Shape& shape) {
    return compiler.kernels() != nullptr ? desc_of(Layout::channels_last(shape))
                                         : floats(shape, Tag::any);
  };
  Description description = layer.describe(wanted(in), wanted(out));
  std::optional<Layout> source = layout_of(description.src_desc(0), in);
  std::optional<Layout> result = layout_of(description.dst_desc(0), out);
  if (!source || !result) {
    source = Layout::channels_last(in);
    result = Layout::channels_last(out);
    description = layer.describe(desc_of(*source), desc_of(*result));
  }
  return layer.add(description, compiler.view(node.inputs[0], *source).place, *result);
}

// As a 1x1 convolution over a line of pixels, for which oneDNN packs the weights.
View lower_dense_layer(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const bool transposed_a = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0;
  const bool transposed_b = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
  const View left = factor_of(compiler, node.inputs[0], transposed_a, node.inputs[0].shape.size());
  const View x = compiler.converted(left, Layout::row_major(left.shape()));
  const Size depth = x.shape().back();
  const Size columns = node.output.shape.back();
  const Size rows = node.output.count() / columns;

  const Shape weight_shape{columns, depth, 1, 1};
  const Desc weights = floats(weight_shape, transposed_b ? Tag::oihw : Tag::iohw);
  const Layer layer(compiler, group, Window::plain({1, 1}), weights, weight_shape, columns);
  const Description description = layer.describe(floats({1, depth, rows, 1}, Tag::nhwc),
                                                 floats({1, columns, rows, 1}, Tag::nhwc));
  return layer.add(description, x.place, Layout::row_major(node.output.shape));
}

View lower_matmul(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const std::size_t rank = node.output.shape.size();
  const bool transposed_a = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0;
  const bool transposed_b = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
  View a = factor_of(compiler, node.inputs[0], transposed_a, rank);
  View b = factor_of(compiler, node.inputs[1], transposed_b, rank);
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));

  Layout result_matrices = result.layout;
  drop_batch_axes(a.layout, b.layout, result_matrices);
  const Desc left = desc_of(a.layout);
  const Desc right = desc_of(b.layout);
  const Desc destination = desc_of(result_matrices);
  compiler.add_primitive(compiler.library().matmul(left, right, destination),
                         {{DNNL_ARG_SRC, left, a.place},
                          {DNNL_ARG_WEIGHTS, right, b.place},
                          {DNNL_ARG_DST, destination, result.place}});
  return result;
}

View lower_weight_gradient(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const View gradient = compiler.channels_last(node.inputs[0]);
  const View x = compiler.channels_last(node.inputs[1]);
  const Layout plain = convolution_weights(node);
  const Description description = compiler.library().weight_gradient(
      desc_of(x.layout), floats(plain.shape, Tag::any), desc_of(gradient.layout), Window::of(node));
  const Desc packed = description.diff_weights_desc(0);
  const Place sums = compiler.scratch(packed.get_size());
  compiler.add_primitive(description,
                         {{DNNL_ARG_SRC, desc_of(x.layout), x.place},
                          {DNNL_ARG_DIFF_DST, desc_of(gradient.layout), gradient.place},
                          {DNNL_ARG_DIFF_WEIGHTS, packed, sums}});
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));
  compiler.add_reorder(packed, sums, desc_of(plain), result.place);
  return result;
}

}  // namespace stepdown::onednn
