#include "core/graph/algebra.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace stepdown::core {
namespace {

Attribute axis_attribute(std::size_t axis) {
  return {STEPDOWN_ATTR_AXIS, {static_cast<std::int64_t>(axis)}};
}

}  // namespace

Value apply(Op op, Value x) { return x.builder().emit(op, {x}); }

Value apply(Op op, Value a, Value b) { return a.builder().emit(op, {a, b}); }

Value scalar_like(Value x, double number) { return x.builder().scalar(x.type(), number); }

Value filled(Builder& builder, const TensorType& type, double number) {
  return expand(builder.scalar(type.type, number), type.shape);
}

Value operator+(Value a, Value b) { return apply(STEPDOWN_OP_ADD, a, b); }

Value operator-(Value a, Value b) { return apply(STEPDOWN_OP_SUB, a, b); }

Value operator*(Value a, Value b) { return apply(STEPDOWN_OP_MUL, a, b); }

Value operator/(Value a, Value b) { return apply(STEPDOWN_OP_DIV, a, b); }

Value operator+(Value a, double b) { return a + scalar_like(a, b); }

Value operator*(Value a, double b) { return b == 1 ? a : a * scalar_like(a, b); }

Value power(Value x, double exponent) {
  if (exponent == 1 || exponent == 2) return exponent == 1 ? x : x * x;
  return exponent == 0.5 ? apply(STEPDOWN_OP_SQRT, x)
                         : apply(STEPDOWN_OP_POW, x, scalar_like(x, exponent));
}

Value cast(Value x, Type type) {
  return x.type() == type ? x : x.builder().emit(STEPDOWN_OP_CAST, {x}, {}, {type});
}

Value widened(Value x) { return is_half(x.type()) ? cast(x, STEPDOWN_FLOAT32) : x; }

Value as_real(Value x) { return cast(x, real_type_for(x.type())); }

Type real_type_for(Type type) {
  if (is_float(type)) return is_half(type) ? STEPDOWN_FLOAT32 : type;
  return type_info(type).bytes == 1 ? STEPDOWN_FLOAT32 : STEPDOWN_FLOAT64;
}

Value rounded_to(Value x, Type type) {
  const bool has_a_fraction_to_lose = is_float(x.type()) && !is_float(type);
  return cast(has_a_fraction_to_lose ? apply(STEPDOWN_OP_ROUND, x) : x, type);
}

Value clip(Value x, double low, double high) {
  return x.builder().emit(
      STEPDOWN_OP_CLIP, {x},
      {{STEPDOWN_ATTR_ALPHA, {}, std::min(low, high)}, {STEPDOWN_ATTR_BETA, {}, high}});
}

Value where(Value condition, Value if_true, Value if_false) {
  return condition.builder().emit(STEPDOWN_OP_WHERE, {condition, if_true, if_false});
}

Value logical_not(Value x) {
  return apply(STEPDOWN_OP_EQUAL, x, x.builder().scalar(STEPDOWN_BOOL, 0));
}

Value less(Value a, Value b) { return apply(STEPDOWN_OP_LESS, a, b); }

Value equal(Value a, Value b) { return apply(STEPDOWN_OP_EQUAL, a, b); }

Value iota(Builder& builder, std::int64_t count, std::size_t more) {
  Shape shape(more + 1, 1);
  shape[0] = count;
  if (count >= 0 && count <= 4096)
    return builder.integers(shape, sequence(static_cast<std::size_t>(count)));
  return along(STEPDOWN_OP_CUMULATIVE_SUM, filled(builder, {STEPDOWN_INT64, shape}, 1), 0) + -1;
}

Value integer(Builder& builder, std::int64_t number) { return builder.integers({}, {&number, 1}); }

Value reshape(Value x, Shape shape) {
  if (x.shape() == shape) return x;
  return x.builder().emit(STEPDOWN_OP_RESHAPE, {x}, {}, {x.type(), std::move(shape)});
}

Value transpose(Value x, Shape axes) {
  if (axes == sequence(x.rank())) return x;
  return x.builder().emit(STEPDOWN_OP_TRANSPOSE, {x}, {{STEPDOWN_ATTR_AXES, std::move(axes)}});
}

Value expand(Value x, Shape shape) {
  if (x.shape() == shape) return x;
  return x.builder().emit(STEPDOWN_OP_EXPAND, {x}, {}, {x.type(), std::move(shape)});
}

Value slice(Value x, Shape starts, Shape strides, Shape shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] <= 1) strides[axis] = 1;
  }
  if (x.shape() == shape && strides == Shape(shape.size(), 1)) return x;
  return x.builder().emit(
      STEPDOWN_OP_SLICE, {x},
      {{STEPDOWN_ATTR_STARTS, std::move(starts)}, {STEPDOWN_ATTR_STRIDES, std::move(strides)}},
      {x.type(), std::move(shape)});
}

Value slice_axis(Value x, std::size_t axis, std::int64_t start, std::int64_t size,
                 std::int64_t stride) {
  Shape starts(x.rank(), 0);
  Shape strides(x.rank(), 1);
  Shape shape = x.shape();
  starts[axis] = start;
  strides[axis] = stride;
  shape[axis] = size;
  return slice(x, std::move(starts), std::move(strides), std::move(shape));
}

Value reversed(Value x, std::size_t axis) {
  const std::int64_t size = x.shape()[axis];
  return slice_axis(x, axis, size - 1, size, -1);
}

Value unsqueezed(Value x, std::size_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  return reshape(x, std::move(shape));
}

Value moved_axis(Value x, std::size_t from, std::size_t to) {
  Shape axes = sequence(x.rank());
  axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(from));
  axes.insert(axes.begin() + static_cast<std::ptrdiff_t>(to), static_cast<std::int64_t>(from));
  return transpose(x, std::move(axes));
}

Value concat(const std::vector<Value>& parts, std::size_t axis) {
  std::vector<Value> kept;
  for (const Value& part : parts) {
    if (part.rank() != parts[0].rank() || part.shape()[axis] > 0) kept.push_back(part);
  }
  if (kept.empty()) return parts[0];
  if (kept[0].rank() != parts[0].rank()) kept = parts;  // For the shape rule to refuse.
  if (kept.size() == 1) return kept[0];
  return kept[0].builder().emit(STEPDOWN_OP_CONCAT, kept, {axis_attribute(axis)});
}

Value pad(Value x, Shape before, Shape after, Value filling) {
  Shape shape = x.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += before[axis] + after[axis];
  if (shape == x.shape()) return x;
  if (x.count() == 0) return expand(filling, std::move(shape));
  return x.builder().emit(STEPDOWN_OP_PAD, {x, filling},
                          {{STEPDOWN_ATTR_PADS_BEFORE, std::move(before)},
                           {STEPDOWN_ATTR_PADS_AFTER, std::move(after)}});
}

Value gather(Value x, Value indices, std::size_t axis) {
  return x.builder().emit(STEPDOWN_OP_GATHER, {x, indices}, {axis_attribute(axis)});
}

Value checked_indices(Value indices, std::int64_t size) {
  return gather(iota(indices.builder(), size), indices, 0);
}

Value reduce(Op op, Value x, Shape axes) {
  if (axes.empty()) return x;
  return x.builder().emit(op, {x}, {{STEPDOWN_ATTR_AXES, std::move(axes)}});
}

Value over_all(Op op, Value x) { return reshape(reduce(op, x, sequence(x.rank())), {}); }

Value along(Op op, Value x, std::size_t axis) {
  return x.builder().emit(op, {x}, {axis_attribute(axis)});
}

Value matmul(Value a, Value b, bool transpose_a, bool transpose_b) {
  return a.builder().emit(STEPDOWN_OP_MATMUL, {a, b},
                          {{STEPDOWN_ATTR_TRANSPOSE_A, {transpose_a ? 1 : 0}},
                           {STEPDOWN_ATTR_TRANSPOSE_B, {transpose_b ? 1 : 0}}});
}

Value layer_norm(Value x, Value scale, Value shift, double epsilon) {
  return x.builder().emit(STEPDOWN_OP_LAYER_NORM, {x, scale, shift},
                          {{STEPDOWN_ATTR_EPSILON, {}, epsilon}});
}

Value layer_norm(Value x, double epsilon) {
  const TensorType row{x.type(), {x.size(x.rank() - 1)}};
  return layer_norm(x, filled(x.builder(), row, 1), filled(x.builder(), row, 0), epsilon);
}

Value rms_norm(Value x, Value scale, double epsilon) {
  return x.builder().emit(STEPDOWN_OP_RMS_NORM, {x, scale}, {{STEPDOWN_ATTR_EPSILON, {}, epsilon}});
}

bool is_all(Value x, double number) {
  return x.is_constant() &&
         std::ranges::count(x.node().constant->load().reals(), number) == x.count();
}

Shape sequence(std::size_t count) {
  Shape numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace stepdown::core
