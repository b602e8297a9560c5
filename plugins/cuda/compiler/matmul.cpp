// Matrix products. cuBLAS reads most transposed and sliced views as they lie.

#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

View operand(Builder& builder, const Node& node, std::size_t index) {
  const View view = builder.view(node.inputs[index]);
  strides::Order axes = strides::row_major_order(view.shape.size());
  if (node.attributes.integer(index == 0 ? STEPDOWN_ATTR_TRANSPOSE_A : STEPDOWN_ATTR_TRANSPOSE_B) !=
      0) {
    std::swap(axes.end()[-1], axes.end()[-2]);
  }
  Shape shape(node.output.shape.begin(), node.output.shape.end() - 2);
  shape.insert(shape.end(), {view.shape[axes.end()[-2]], view.shape[axes.end()[-1]]});
  return view.select(axes).broadcast(shape);
}

// The view as `shape`, [batch, rows, columns], if cuBLAS can read that.
std::optional<Matrix> as_matrices(const View& view, const Shape& shape) {
  const std::optional<Shape> steps = strides::reshaped(view.shape, view.strides, shape);
  if (!steps) return std::nullopt;
  const Index batch_stride = shape[0] == 1 ? 0 : (*steps)[0];
  for (const std::size_t inner : {2, 1}) {
    const std::size_t outer = 3 - inner;
    const Index leading = shape[outer] == 1 ? shape[inner] : (*steps)[outer];
    if ((shape[inner] == 1 || (*steps)[inner] == 1) && leading >= shape[inner] &&
        batch_stride >= 0) {
      return Matrix{leading, batch_stride, inner == 1};
    }
  }
  return std::nullopt;
}

// Copies the view if it must, in whichever orientation it is nearer to.
Matrix readable(Builder& builder, View& view, const Shape& shape) {
  if (const std::optional<Matrix> matrix = as_matrices(view, shape)) return *matrix;
  strides::Order order = strides::row_major_order(view.shape.size());
  const bool transposed = view.strides.end()[-2] == 1 && view.shape.end()[-2] == shape[1];
  if (transposed) std::swap(order.end()[-1], order.end()[-2]);
  view = builder.dense(view, order);
  return {shape[transposed ? 1 : 2], shape[1] * shape[2], transposed};
}

}  // namespace

View lower_matmul(Builder& builder, const Node& node) {
  View a = operand(builder, node, 0);
  View b = operand(builder, node, 1);
  View c = builder.allocate(node.output.type, node.output.shape);
  Product product{.type = c.type,
                  .rows = c.shape.end()[-2],
                  .columns = c.shape.back(),
                  .depth = a.shape.back()};
  product.batch = c.count() / (product.rows * product.columns);
  // With one matrix on the right, the batch is only more rows.
  if (node.inputs[1].count() == product.depth * product.columns) {
    product.rows *= std::exchange(product.batch, 1);
    b = b.select({b.shape.size() - 2, b.shape.size() - 1});
  }
  product.a = readable(builder, a, {product.batch, product.rows, product.depth});
  product.b = readable(builder, b, {product.batch, product.depth, product.columns});
  product.c = {product.columns, product.rows * product.columns};
  builder.multiply(product, a, b, c);
  return c;
}

}  // namespace stepdown::cuda
