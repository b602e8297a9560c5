#include "core/graph/passes/decompositions.hpp"

#include "common/axes.hpp"
#include "common/squares.hpp"
#include "core/graph/algebra.hpp"
#include "core/graph/hasher.hpp"
#include "core/graph/recorder.hpp"

namespace stepdown::core {
namespace {

// Of any of the quantised ops.
Value real_input(Value value, std::size_t index) {
  return cast(value.input(index), STEPDOWN_FLOAT32);
}

// The input of a softmax, less its largest element along the axis.
Value shifted_input(Value value) {
  const Value x = widened(value.input(0));
  return x - reduce(STEPDOWN_OP_REDUCE_MAX, x, value.attributes().list(STEPDOWN_ATTR_AXIS));
}

Value sum_along_axis(Value value, Value terms) {
  return reduce(STEPDOWN_OP_REDUCE_SUM, terms, value.attributes().list(STEPDOWN_ATTR_AXIS));
}

// In integer arithmetic that every backend has.
Value squares_noise(Value whole, const std::vector<Value>& inputs,
                    const Attributes& /*attributes*/) {
  const Value start = inputs[0];
  Builder& builder = whole.builder();
  const auto word = [&](std::uint64_t bits) {
    return builder.constant(Tensor({STEPDOWN_UINT64, {}}, &bits));
  };
  const Value key = word(plugin::kSquaresKey);
  const Value half = word(std::uint64_t{1} << 32);

  const Value y = cast(iota(builder, whole.count()), STEPDOWN_UINT64) * key + start * key;
  const Value z = y + key;
  Value x = y;
  for (const Value& addend : {y, z, y}) {
    x = x * x + addend;
    x = x * half + x / half;
  }
  const Value top_bits = (x * x + z) / word(std::uint64_t{1} << 41);
  return reshape((cast(top_bits, STEPDOWN_FLOAT32) + 0.5) * 0x1p-23, whole.shape());
}

}  // namespace

Value decompose(Value value) {
  const OpInfo& info = op_info(value.op());
  return info.is_composite() ? info.decompose(value) : Value();
}

Value decompose_repeatably(Value value, Parts parts) {
  std::vector<Value> operands{value};
  for (std::size_t i = 0; i < value.input_count(); ++i) operands.push_back(value.input(i));
  const Attributes& attributes = value.attributes();
  return repeatably(operands, Hasher(value.op()).add("parts").add(attributes).value(),
                    [parts, attributes](const std::vector<Value>& given) {
                      return parts(given[0], {given.begin() + 1, given.end()}, attributes);
                    });
}

Value decompose_gelu(Value value) {
  const Value x = widened(value.input(0));
  const Value gate = apply(STEPDOWN_OP_ERF, x * (1 / std::numbers::sqrt2));
  return cast(x * 0.5 * (gate + 1), value.type());
}

Value decompose_gelu_tanh(Value value) {
  const Value x = widened(value.input(0));
  const Value gate = apply(STEPDOWN_OP_TANH, (x + x * x * x * kTanhCubic) * kTanhScale);
  return cast(x * 0.5 * (gate + 1), value.type());
}

Value decompose_swish(Value value) {
  const Value x = widened(value.input(0));
  return cast(x * apply(STEPDOWN_OP_SIGMOID, x), value.type());
}

Value decompose_hard_swish(Value value) {
  const Value x = widened(value.input(0));
  return cast(x * clip(x * (1.0 / 6) + 0.5, 0, 1), value.type());
}

Value decompose_softmax(Value value) {
  const Value powers = apply(STEPDOWN_OP_EXP, shifted_input(value));
  return cast(powers / sum_along_axis(value, powers), value.type());
}

Value decompose_log_softmax(Value value) {
  const Value shifted = shifted_input(value);
  const Value sum = sum_along_axis(value, apply(STEPDOWN_OP_EXP, shifted));
  return cast(shifted - apply(STEPDOWN_OP_LOG, sum), value.type());
}

Value decompose_layer_norm(Value value) {
  const Value x = widened(value.input(0));
  const Value scale = widened(value.input(1));
  const Value shift = widened(value.input(2));
  const double epsilon = value.attributes().real(STEPDOWN_ATTR_EPSILON);

  const Shape last{static_cast<std::int64_t>(x.rank()) - 1};
  const Value centre = x - reduce(STEPDOWN_OP_REDUCE_MEAN, x, last);
  const Value variance = reduce(STEPDOWN_OP_REDUCE_MEAN, centre * centre, last);
  const Value spread = apply(STEPDOWN_OP_SQRT, variance + epsilon);
  return cast(centre / spread * scale + shift, value.type());
}

Value decompose_rms_norm(Value value) {
  const Value x = widened(value.input(0));
  const Value scale = widened(value.input(1));
  const double epsilon = value.attributes().real(STEPDOWN_ATTR_EPSILON);

  const Shape last{static_cast<std::int64_t>(x.rank()) - 1};
  const Value mean_square = reduce(STEPDOWN_OP_REDUCE_MEAN, x * x, last);
  return cast(x / apply(STEPDOWN_OP_SQRT, mean_square + epsilon) * scale, value.type());
}

Value decompose_quantize(Value value) {
  const Value x = real_input(value, 0);
  const Value scale = real_input(value, 1);
  const Value zero_point = real_input(value, 2);
  return cast(apply(STEPDOWN_OP_ROUND, x / scale) + zero_point, value.type());
}

Value decompose_dequantize(Value value) {
  const Value x = real_input(value, 0);
  const Value scale = real_input(value, 1);
  const Value zero_point = real_input(value, 2);
  return (x - zero_point) * scale;
}

Value decompose_quantized_matmul(Value value) {
  const Value x = real_input(value, 0);
  const Value weights = real_input(value, 1);
  const Value zero_point = real_input(value, 2);
  const Value scale = real_input(value, 3);
  const Value bias = real_input(value, 4);
  return matmul(x - zero_point, weights) * scale + bias;
}

Value decompose_quantized_conv(Value value) {
  const Value x = real_input(value, 0);
  const Value weights = real_input(value, 1);
  const Value zero_point = real_input(value, 2);
  const Value scale = real_input(value, 3);
  const Value bias = real_input(value, 4);

  const Value sums =
      value.builder().emit(STEPDOWN_OP_CONV, {x - zero_point, weights}, value.attributes());
  Shape per_channel(value.rank() - 1, 1);
  per_channel[0] = value.size(1);
  return sums * reshape(scale, per_channel) + reshape(bias, per_channel);
}

Value decompose_quantization_parameters(Value value) {
  const Value x = real_input(value, 0);
  const Value zero = scalar_like(x, 0);
  const auto extreme = [&](Op reduction, Op of_two) {
    return apply(of_two, reshape(reduce(reduction, x, sequence(x.rank())), {1}), zero);
  };
  const Value low = extreme(STEPDOWN_OP_REDUCE_MIN, STEPDOWN_OP_MIN);
  const Value range = extreme(STEPDOWN_OP_REDUCE_MAX, STEPDOWN_OP_MAX) - low;
  const Value scale = where(equal(range, zero), scalar_like(x, 1), range / scalar_like(x, 255));
  return concat({scale, apply(STEPDOWN_OP_ROUND, zero - low / scale)}, 0);
}

// float64 holds every sum exactly, and every backend for GPUs multiplies it.
Value decompose_integer_matmul(Value value) {
  const auto centred = [&](std::size_t factor) {
    const Value bytes = cast(value.input(factor), STEPDOWN_FLOAT64);
    const Value zero_point = cast(value.input(factor + 2), STEPDOWN_FLOAT64);
    return bytes - zero_point;
  };
  const Value a = centred(0);
  const Value b = centred(1);
  return cast(cast(matmul(a, b), STEPDOWN_INT64), STEPDOWN_INT32);
}

Value decompose_random(Value value) { return decompose_repeatably(value, squares_noise); }

// A convolution in which batch and channels have changed places, and so have strides and dilations.
Value decompose_weight_gradient(Value value) {
  Attributes attributes = value.attributes();
  const Shape strides = attributes.list(STEPDOWN_ATTR_STRIDES);
  attributes.set({STEPDOWN_ATTR_STRIDES, attributes.list(STEPDOWN_ATTR_DILATIONS)});
  attributes.set({STEPDOWN_ATTR_DILATIONS, strides});
  const std::int64_t groups = attributes.integer(STEPDOWN_ATTR_GROUPS);
  Shape shape = value.input(1).shape();
  const plugin::AxisSplit split(shape, 1);
  shape[0] = split.size / groups;
  shape[1] = groups * split.outer;
  const Value x =
      reshape(transpose(reshape(value.input(1), {split.outer, groups, shape[0], split.inner}),
                        {2, 1, 0, 3}),
              shape);
  const Value sums = moved_axis(
      value.builder().emit(STEPDOWN_OP_CONV, {x, moved_axis(value.input(0), 0, 1)}, attributes), 0,
      1);
  return slice(sums, Shape(shape.size(), 0), Shape(shape.size(), 1), value.shape());
}

Value decompose_pool_gradient(Value value) {
  Builder& builder = value.builder();
  const Value winners =
      builder.emit(STEPDOWN_OP_MAX_POOL_INDICES, {value.input(1)}, value.attributes());
  return reshape(builder.emit(STEPDOWN_OP_GATHER_GRADIENT, {value.input(0), winners},
                              {{STEPDOWN_ATTR_AXIS, {0}}}, {value.type(), {value.count()}}),
                 value.shape());
}

}  // namespace stepdown::core
