// Writing graphs as formulas. Ops that would change nothing add no node.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

inline bool is_half(Type type) { return is_float(type) && type_info(type).bytes == 2; }

Value apply(Op op, Value x);
Value apply(Op op, Value a, Value b);

// A scalar of x's type.
Value scalar_like(Value x, double number);
Value filled(Builder& builder, const TensorType& type, double number);

Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator+(Value a, double b);
Value operator*(Value a, double b);

Value power(Value x, double exponent);

Value cast(Value x, Type type);
// In float32, if x is in a 16-bit float type, whose sums would overflow or lose too much.
Value widened(Value x);
// In a float type that a formula may work in: widened, or for integers, one that holds all of 32
// bits.
Value as_real(Value x);
Type real_type_for(Type type);
// Unlike a cast, it takes a float to the nearest integer.
Value rounded_to(Value x, Type type);
Value clip(Value x, double low, double high);
Value where(Value condition, Value if_true, Value if_false);
Value logical_not(Value x);
Value less(Value a, Value b);
Value equal(Value a, Value b);
// int64 0, 1, ..., count - 1, followed by `more` axes of size 1. A long one is only a recipe.
Value iota(Builder& builder, std::int64_t count, std::size_t more = 0);
Value integer(Builder& builder, std::int64_t number);  // An int64 scalar.

Value reshape(Value x, Shape shape);
Value transpose(Value x, Shape axes);
Value expand(Value x, Shape shape);
Value slice(Value x, Shape starts, Shape strides, Shape shape);
Value slice_axis(Value x, std::size_t axis, std::int64_t start, std::int64_t size,
                 std::int64_t stride = 1);
Value reversed(Value x, std::size_t axis);
Value unsqueezed(Value x, std::size_t axis);
Value moved_axis(Value x, std::size_t from, std::size_t to);
Value concat(const std::vector<Value>& parts, std::size_t axis);
Value pad(Value x, Shape before, Shape after, Value filling);
Value gather(Value x, Value indices, std::size_t axis);
// Indices into an axis, as int64 from 0. One out of range fails the run.
Value checked_indices(Value indices, std::int64_t size);

// `axes` are ascending.
Value reduce(Op op, Value x, Shape axes);
// A reduction of all the axes, to a scalar.
Value over_all(Op op, Value x);
// For the ops that take only AXIS.
Value along(Op op, Value x, std::size_t axis);
Value matmul(Value a, Value b, bool transpose_a = false, bool transpose_b = false);
Value layer_norm(Value x, Value scale, Value shift, double epsilon);
// With a scale of 1 and a shift of 0.
Value layer_norm(Value x, double epsilon);
Value rms_norm(Value x, Value scale, double epsilon);

// Whether x is a constant with this number throughout. It reads x, so x should be small.
bool is_all(Value x, double number);

// 0, 1, ..., count - 1
Shape sequence(std::size_t count);

}  // namespace stepdown::core
