// ONNX Runtime's ops from quantised tensors to quantised tensors. Each is a plain op, between a
// dequantisation and a quantisation.

#include "core/base/errors.hpp"
#include "core/onnx/quantised.hpp"

namespace stepdown::core::onnx {
namespace {

// Those with one operand have its scale and its zero point next, and then the result's.
Value unary_operand(const Context& in) { return dequantise(quantised_inputs(in, 0)); }

Results unary_result(const Context& in, Value real) {
  const Value y_scale = in[3];
  const Value y_zero = in[4];
  return {requantised(real, y_scale, y_zero, quantised_inputs(in, 0))};
}

Results linear_sigmoid(const Context& in) {
  return unary_result(in, apply(STEPDOWN_OP_SIGMOID, unary_operand(in)));
}

Results linear_leaky_relu(const Context& in) {
  return unary_result(in, translate_as("LeakyRelu", in, {unary_operand(in)})[0]);
}

Results linear_softmax(const Context& in) {
  const Quantised x = quantised_inputs(in, 0);
  const Value y_scale = in[3];
  const Value y_zero = in[4];

  if (!y_scale) fail_invalid("It lacks a scale.");
  // What `axis` means, and its default, depend on the opset of the Softmax that the node replaced.
  const Value shares =
      translate_part("Softmax", in, {dequantise(x)}, in.node().attributes, in.integer("opset"));
  // ONNX Runtime's kernel takes a share of 1 to be a whole number of steps, rounded down.
  const Value one = scalar_like(y_scale, 1);
  const Value steps = apply(STEPDOWN_OP_FLOOR, one / y_scale);
  return {requantised(shares, one / steps, y_zero, x)};
}

Results linear_average_pool(const Context& in) {
  const auto pooled = [&](Value x) { return translate_as("AveragePool", in, {x})[0]; };
  const Value x = unary_operand(in);
  if (!in.flag("channels_last")) return unary_result(in, pooled(x));
  return unary_result(in, to_channels_last(pooled(to_channels_first(x))));
}

Results linear_mean(const Context& in) {
  const Value x = unary_operand(in);
  require_rank(x, 3);
  Shape spatial_axes = sequence(x.rank() - 2);
  for (Size& axis : spatial_axes) axis += in.flag("channels_last") ? 1 : 2;
  return unary_result(in, reduce(STEPDOWN_OP_REDUCE_MEAN, x, spatial_axes));
}

template <Op op>
Results linear_binary(const Context& in) {
  const Quantised a = quantised_inputs(in, 0);
  const Quantised b = quantised_inputs(in, 3);
  const Value y_scale = in[6];
  const Value y_zero = in[7];
  if (!b.values) fail_invalid("It lacks its second operand.");
  return {requantised(apply(op, dequantise(a), dequantise(b)), y_scale, y_zero, a)};
}

Results linear_where(const Context& in) {
  const Value condition = in[0];
  const Quantised if_true = quantised_inputs(in, 1);
  const Quantised if_false = quantised_inputs(in, 4);
  const Value y_scale = in[7];
  const Value y_zero = in[8];
  const Value chosen = where(condition, dequantise(if_true), dequantise(if_false));
  return {requantised(chosen, y_scale, y_zero, if_true)};
}

Results linear_concat(const Context& in) {
  const Value y_scale = in[0];
  const Value y_zero = in[1];
  constexpr std::size_t kFirstPart = 2;
  const std::size_t count = in.inputs().size();
  if ((count - kFirstPart) % 3 != 0) {
    fail_invalid("It has the wrong number of inputs.", std::to_string(count),
                 "2, and 3 for each part");
  }

  Results parts;
  for (std::size_t first = kFirstPart; first < count; first += 3) {
    const Quantised part = quantised_inputs(in, first);
    parts.push_back(requantised(dequantise(part), y_scale, y_zero, part));
  }
  return translate_as("Concat", in, parts);
}

Results linear_convolution_of_any_layout(const Context& in) {
  std::vector<Value> inputs = in.inputs();
  if (!in.flag("channels_last")) return translate_as("QLinearConv", in, inputs);
  inputs[0] = to_channels_first(inputs[0]);
  return {to_channels_last(translate_as("QLinearConv", in, inputs)[0])};
}

Results max_pool_of_channels_last(const Context& in) {
  return {to_channels_last(translate_as("MaxPool", in, {to_channels_first(in[0])})[0])};
}

constexpr Operator kQLinearOperators[] = {
    {"com.microsoft.NhwcMaxPool", 1, 1, "auto_pad ceil_mode dilations kernel_shape pads strides",
     max_pool_of_channels_last},
    {"com.microsoft.QLinearAdd", 2, 8, "", linear_binary<STEPDOWN_OP_ADD>},
    {"com.microsoft.QLinearAveragePool", 2, 5,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
     linear_average_pool},
    {"com.microsoft.QLinearConcat", 5, kMany, "axis", linear_concat},
    {"com.microsoft.QLinearConv", 8, 9,
     "auto_pad channels_last dilations group kernel_shape pads strides",
     linear_convolution_of_any_layout},
    {"com.microsoft.QLinearGlobalAveragePool", 5, 5, "channels_last", linear_mean},
    {"com.microsoft.QLinearLeakyRelu", 2, 5, "alpha", linear_leaky_relu},
    {"com.microsoft.QLinearMul", 2, 8, "", linear_binary<STEPDOWN_OP_MUL>},
    {"com.microsoft.QLinearSigmoid", 2, 5, "", linear_sigmoid},
    {"com.microsoft.QLinearSoftmax", 2, 5, "axis opset", linear_softmax},
    {"com.microsoft.QLinearWhere", 9, 9, "", linear_where},
};

}  // namespace

std::span<const Operator> qlinear_operators() { return kQLinearOperators; }

}  // namespace stepdown::core::onnx
