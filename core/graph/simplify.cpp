#include "core/graph/simplify.hpp"

#include "core/graph/algebra.hpp"
#include "core/graph/composites.hpp"
#include "core/graph/rewrite.hpp"

namespace stepdown::core {
namespace {

// A constant that varies only along `axis` of `target`, as a vector along that axis.
Value per_channel(Value constant, Value target, std::size_t axis) {
  if (!constant.is_constant() || constant.rank() > target.rank()) return {};
  const std::size_t missing = target.rank() - constant.rank();
  const std::int64_t size = axis < missing ? 1 : constant.shape()[axis - missing];
  if (constant.count() != size) return {};
  return expand(reshape(constant, {size}), {target.shape()[axis]});
}

Value fold_into_convolution(Op op, Value conv, Value vector) {
  const Attributes& attributes = conv.node().attributes;
  Value weights = conv.input(1);
  const Value bias = conv.node().inputs.size() > 2 ? conv.input(2) : Value();
  if (op == STEPDOWN_OP_MUL) {
    // Seen as [groups, rows, columns, rest], output channels lie along rows or along columns.
    const Shape shape = weights.shape();
    const std::int64_t groups = attributes.integer(STEPDOWN_ATTR_GROUPS);
    const bool transposed = conv.op() == STEPDOWN_OP_CONV_TRANSPOSE;
    const std::int64_t rows = shape[0] / groups;
    const std::int64_t columns = transposed ? shape[1] : 1;
    const Value scale = reshape(vector, {groups, transposed ? 1 : rows, columns, 1});
    const Value grouped =
        reshape(weights, {groups, rows, columns, weights.count() / (shape[0] * columns)});
    weights = reshape(grouped * scale, shape);
  }
  std::vector<Value> inputs{conv.input(0), weights};
  if (bias || op == STEPDOWN_OP_ADD) inputs.push_back(bias ? apply(op, bias, vector) : vector);
  return conv.builder().emit(conv.op(), inputs, attributes);
}

Value fold_into_layer_norm(Op op, Value norm, Value vector) {
  const Value scale = op == STEPDOWN_OP_MUL ? norm.input(1) * vector : norm.input(1);
  return layer_norm(norm.input(0), scale, apply(op, norm.input(2), vector),
                    norm.node().attributes.real(STEPDOWN_ATTR_EPSILON));
}

Value fold_scale_or_shift(const Site& site) {
  const Value root = site.value;
  if (root.op() != STEPDOWN_OP_MUL && root.op() != STEPDOWN_OP_ADD) return {};
  const std::size_t side = root.input(0).is_constant() ? 1 : 0;
  const Value layer = root.input(side);
  const bool is_norm = layer.op() == STEPDOWN_OP_LAYER_NORM;
  if (!is_norm && layer.op() != STEPDOWN_OP_CONV && layer.op() != STEPDOWN_OP_CONV_TRANSPOSE) {
    return {};
  }
  if (!site.used_once(layer) || layer.shape() != root.shape()) return {};
  for (std::size_t i = 1; i < layer.node().inputs.size(); ++i) {
    if (!layer.input(i).is_constant()) return {};
  }
  const Value vector = per_channel(root.input(1 - side), layer, is_norm ? layer.rank() - 1 : 1);
  if (!vector) return {};
  return is_norm ? fold_into_layer_norm(root.op(), layer, vector)
                 : fold_into_convolution(root.op(), layer, vector);
}

bool swaps_last_two_axes(Value value) {
  if (value.op() != STEPDOWN_OP_TRANSPOSE) return false;
  Shape axes = sequence(value.rank());
  std::swap(axes.end()[-1], axes.end()[-2]);
  return axes == value.node().attributes.list(STEPDOWN_ATTR_AXES);
}

Value fold_transposes(Value root) {
  if (root.op() != STEPDOWN_OP_MATMUL) return {};
  const bool swap_a = swaps_last_two_axes(root.input(0));
  const bool swap_b = swaps_last_two_axes(root.input(1));
  if (!swap_a && !swap_b) return {};
  const Attributes& attributes = root.node().attributes;
  return matmul(swap_a ? root.input(0).input(0) : root.input(0),
                swap_b ? root.input(1).input(0) : root.input(1),
                swap_a != (attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0),
                swap_b != (attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0));
}

}  // namespace

Graph simplify(Graph graph, Evaluator evaluator) {
  return rewrite(std::move(graph), evaluator, [](const Site& site) {
    if (const Value found = recognise_composite(site.value)) return found;
    if (const Value found = fold_scale_or_shift(site)) return found;
    return fold_transposes(site.value);
  });
}

}  // namespace stepdown::core
