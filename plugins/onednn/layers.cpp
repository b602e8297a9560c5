// oneDNN's convolutions and matrix products.

#include "common/strides.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/onednn/lowering.hpp"
#include "plugins/onednn/pieces.hpp"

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

// A convolution, with all that `group` adds to it. `weights` is their layout in the model.
void add_layer(Compiler& compiler, const Group& group, const Convolution& whole,
               const Layout& weights) {
  const std::optional<Place> bias = cpu::bias_of(compiler, group);
  const Desc bias_desc = bias ? floats({whole.output.shape()[1]}, Tag::a) : Desc();
  const std::vector<Convolution> parts =
      cut_convolution(whole, count_pieces(compiler, *group.head));

  // oneDNN chooses a layout for the weights. It may choose another for a part of another size.
  std::vector<Argument> packings;
  const auto packed_as = [&](const Desc& desc) {
    const auto known = std::ranges::find(packings, desc, &Argument::desc);
    if (known != packings.end()) return *known;
    const Place place = compiler.reordered(group.head->inputs[1], desc_of(weights), desc);
    return packings.emplace_back(Argument{DNNL_ARG_WEIGHTS, desc, place});
  };

  std::vector<Piece> pieces;
  Description description;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Convolution& part = parts[i];
    const Desc source = desc_of(part.input.layout);
    const Desc destination = desc_of(part.output.layout);
    if (i == 0 || !part.is_like(parts[i - 1])) {
      description = compiler.library().convolution(
          part.is_transposed, source, floats(weights.shape, Tag::any), bias_desc, destination,
          part.window, /*adds=*/group.residual != nullptr);
    }
    Call call{description,
              {{DNNL_ARG_SRC, source, part.input.place},
               packed_as(description.weights_desc(0)),
               {DNNL_ARG_DST, destination, part.output.place}}};
    if (bias) call.arguments.push_back({DNNL_ARG_BIAS, bias_desc, *bias});
    pieces.push_back({std::move(call)});
  }
  compiler.add_pieces(pieces);
  if (group.activation != nullptr)
    cpu::add_activation(compiler, cpu::activation_of(group), whole.output, whole.output.place);
}

// A factor of a matrix product as it is used, with `rank` axes.
View factor_of(Compiler& compiler, const Value& value, bool transposed, std::size_t rank) {
  const std::size_t missing_axes = rank - value.shape.size();
  View view = compiler.view(value);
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

// Along the first axis of a batch, or else along the longer side of the result.
std::vector<Piece> cut_product(const Compiler& compiler, const View& a, const View& b,
                               const View& result, Size count) {
  // Pieces don't share a cache line of the result, nor split a vector.
  constexpr Size kColumnUnit = cpu::kCacheLineFloats;
  const Shape& shape = result.shape();
  const bool is_batch = shape.size() > 2;
  const bool cuts_columns = !is_batch && shape[1] > shape[0];
  const std::size_t axis = cuts_columns ? 1 : 0;
  const bool cuts_left = is_batch ? a.shape()[0] > 1 : !cuts_columns;
  const bool cuts_right = is_batch ? b.shape()[0] > 1 : cuts_columns;

  std::vector<Piece> pieces;
  for (const cpu::Range range : cut_evenly(shape[axis], count, cuts_columns ? kColumnUnit : 1)) {
    const auto argument = [&](int role, const View& whole, bool is_cut) {
      const View view = is_cut ? part_along(whole, axis, range) : whole;
      return Argument{role, desc_of(view.layout), view.place};
    };
    const Argument left = argument(DNNL_ARG_SRC, a, cuts_left);
    const Argument right = argument(DNNL_ARG_WEIGHTS, b, cuts_right);
    const Argument product = argument(DNNL_ARG_DST, result, true);
    const Description description = compiler.library().matmul(left.desc, right.desc, product.desc);
    pieces.push_back({{description, {left, right, product}}});
  }
  return pieces;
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
  const View x = compiler.channels_last(node.inputs[0]);
  View result = destination_of(compiler, group, Layout::channels_last(node.output.shape), x.place);
  const Convolution whole{x, result, Window::of(node), node.op == STEPDOWN_OP_CONV_TRANSPOSE};
  add_layer(compiler, group, whole, convolution_weights(node));
  return result;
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

  View result = destination_of(compiler, group, Layout::row_major(node.output.shape), x.place);
  const Convolution whole{x.with(Layout::channels_last({1, depth, rows, 1})),
                          result.with(Layout::channels_last({1, columns, rows, 1})),
                          Window::plain({1, 1})};
  const Shape weight_shape{columns, depth, 1, 1};
  const Layout weights =
      transposed_b ? Layout::row_major(weight_shape) : Layout::ordered(weight_shape, {1, 0, 2, 3});
  add_layer(compiler, group, whole, weights);
  return result;
}

View lower_matmul(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const std::size_t rank = node.output.shape.size();
  const bool transposed_a = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0;
  const bool transposed_b = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
  View a = factor_of(compiler, node.inputs[0], transposed_a, rank);
  View b = factor_of(compiler, node.inputs[1], transposed_b, rank);
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));

  View matrices = result;
  drop_batch_axes(a.layout, b.layout, matrices.layout);
  compiler.add_pieces(cut_product(compiler, a, b, matrices, count_pieces(compiler, node)));
  return result;
}

}  // namespace stepdown::onednn
