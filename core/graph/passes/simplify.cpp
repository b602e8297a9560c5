#include "core/graph/passes/simplify.hpp"

#include "core/graph/algebra.hpp"
#include "core/graph/passes/composites.hpp"
#include "core/graph/passes/rewrite.hpp"
#include "core/graph/passes/widen.hpp"

namespace stepdown::core {
namespace {

// An operand that varies only along `axis` of `target`, as a vector along that axis.
Value per_channel(Value operand, Value target, std::size_t axis) {
  if (operand.rank() > target.rank()) return {};
  const std::size_t missing = target.rank() - operand.rank();
  const std::int64_t size = axis < missing ? 1 : operand.size(axis - missing);
  if (operand.has_more_than(size)) return {};
  return expand(reshape(operand, {size}), {target.size(axis)});
}

Value fold_into_convolution(Op op, Value conv, Value vector) {
  const Attributes& attributes = conv.attributes();
  Value weights = conv.input(1);
  const Value bias = conv.input_count() > 2 ? conv.input(2) : Value();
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
                    norm.attributes().real(STEPDOWN_ATTR_EPSILON));
}

// A folded 16-bit weight would be rounded again, and could overflow or vanish. So there, only a
// shift of 0 or a scale of 1 may be replaced.
bool folds_exactly(Op op, Value layer) {
  if (layer.op() != STEPDOWN_OP_LAYER_NORM) return op == STEPDOWN_OP_ADD && layer.input_count() < 3;
  return is_all(layer.input(2), 0) && (op == STEPDOWN_OP_ADD || is_all(layer.input(1), 1));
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
  if (!site.used_once(layer) || !layer.has_shape_of(root) || !root.input(1 - side).is_constant())
    return {};
  for (std::size_t i = 1; i < layer.input_count(); ++i) {
    if (!layer.input(i).is_constant()) return {};
  }
  if (is_half(layer.type()) && !folds_exactly(root.op(), layer)) return {};
  const Value vector = per_channel(root.input(1 - side), layer, is_norm ? layer.rank() - 1 : 1);
  if (!vector) return {};
  return is_norm ? fold_into_layer_norm(root.op(), layer, vector)
                 : fold_into_convolution(root.op(), layer, vector);
}

Value fold_into_rms_norm(const Site& site) {
  const Value root = site.value;
  if (root.op() != STEPDOWN_OP_MUL) return {};
  const std::size_t side = root.input(0).is_constant() ? 1 : 0;
  const Value norm = root.input(side);
  const Value factor = root.input(1 - side);
  if (norm.op() != STEPDOWN_OP_RMS_NORM || !site.used_once(norm) || !factor.is_constant() ||
      !norm.has_shape_of(root) || !is_all(norm.input(1), 1))
    return {};
  const Value scale = per_channel(factor, norm, norm.rank() - 1);
  if (!scale) return {};
  return rms_norm(norm.input(0), scale, norm.attributes().real(STEPDOWN_ATTR_EPSILON));
}

// The scale of a dynamically quantised layer is no constant, so any operand will do.
Value fold_into_quantised(const Site& site) {
  const Value root = site.value;
  if (root.op() != STEPDOWN_OP_MUL && root.op() != STEPDOWN_OP_ADD) return {};
  for (const std::size_t side : {0, 1}) {
    const Value layer = root.input(side);
    const bool is_dense = layer.op() == STEPDOWN_OP_QUANTIZED_MATMUL;
    if ((!is_dense && layer.op() != STEPDOWN_OP_QUANTIZED_CONV) || !site.used_once(layer) ||
        !layer.has_shape_of(root))
      continue;
    const Value vector = per_channel(root.input(1 - side), layer, is_dense ? layer.rank() - 1 : 1);
    if (!vector) continue;
    Value scale = layer.input(3);
    Value bias = layer.input(4);
    if (root.op() == STEPDOWN_OP_MUL) scale = is_all(scale, 1) ? vector : scale * vector;
    if (root.op() == STEPDOWN_OP_ADD || !is_all(bias, 0)) bias = apply(root.op(), bias, vector);
    return root.builder().emit(layer.op(),
                               {layer.input(0), layer.input(1), layer.input(2), scale, bias},
                               layer.attributes());
  }
  return {};
}

// How a quantised int8 tensor becomes the uint8 that the integer layers take.
Value fold_shift_into_quantise(Value root) {
  if (root.op() != STEPDOWN_OP_ADD || root.type() != STEPDOWN_UINT8) return {};
  const Value bytes = root.input(0);
  if (bytes.op() != STEPDOWN_OP_CAST || bytes.input(0).op() != STEPDOWN_OP_QUANTIZE) return {};
  const Value shift = root.input(1);
  if (shift.rank() != 0 || shift.scalar() != 128.0) return {};
  const Value quantised = bytes.input(0);
  const Value zero = cast(quantised.input(2), STEPDOWN_UINT8) + shift;
  return root.builder().emit(quantised.op(), {quantised.input(0), quantised.input(1), zero});
}

Value fold_negation(Value root) {
  if (root.op() != STEPDOWN_OP_WHERE) return {};
  const Value test = root.input(0);
  if (test.op() != STEPDOWN_OP_EQUAL || test.input(0).type() != test.type() ||
      !test.input(0).has_shape_of(test) || test.input(1).scalar() != 0.0)
    return {};
  return where(test.input(0), root.input(2), root.input(1));
}

bool swaps_last_two_axes(Value value) {
  if (value.op() != STEPDOWN_OP_TRANSPOSE) return false;
  Shape axes = sequence(value.rank());
  std::swap(axes.end()[-1], axes.end()[-2]);
  return axes == value.attributes().list(STEPDOWN_ATTR_AXES);
}

Value fold_transposes(Value root) {
  if (root.op() != STEPDOWN_OP_MATMUL) return {};
  const bool swap_a = swaps_last_two_axes(root.input(0));
  const bool swap_b = swaps_last_two_axes(root.input(1));
  if (!swap_a && !swap_b) return {};
  const Attributes& attributes = root.attributes();
  return matmul(swap_a ? root.input(0).input(0) : root.input(0),
                swap_b ? root.input(1).input(0) : root.input(1),
                swap_a != (attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0),
                swap_b != (attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0));
}

}  // namespace

Graph simplify(Graph graph, Evaluator evaluator) {
  graph = rewrite(std::move(graph), evaluator, [](const Site& site) {
    if (const Value found = recognise_composite(site.value)) return found;
    if (const Value found = fold_scale_or_shift(site)) return found;
    if (const Value found = fold_into_rms_norm(site)) return found;
    if (const Value found = fold_into_quantised(site)) return found;
    if (const Value found = fold_shift_into_quantise(site.value)) return found;
    if (const Value found = fold_negation(site.value)) return found;
    return fold_transposes(site.value);
  });
  return widen_statistics(std::move(graph), evaluator);
}

Graph fold_scales(Graph graph, Evaluator evaluator) {
  return rewrite(std::move(graph), evaluator, fold_scale_or_shift);
}

}  // namespace stepdown::core
