#include "core/base/errors.hpp"
#include "core/onnx/quantised.hpp"
#include "core/onnx/window.hpp"

namespace stepdown::core::onnx {
namespace {

Quantised as_given(const Context& in) {
  return {in[0], in[1], in[2], in.integer("axis", 1), in.integer("block_size", 0)};
}

Type output_type(const Context& in, Type otherwise) {
  const Size named = in.integer("output_dtype", 0);
  return named != 0 ? element_type(named) : otherwise;
}

Results to_integers(const Context& in) {
  return {quantise(as_given(in), in[2] ? in[2].type() : output_type(in, STEPDOWN_UINT8))};
}

Results to_reals(const Context& in) {
  return {dequantise(as_given(in), output_type(in, in[1].type()))};
}

Results to_integers_dynamically(const Context& in) {
  const Quantised made = quantise_dynamically(cast(in[0], STEPDOWN_FLOAT32));
  return {made.values, made.scale, made.zero};
}

// float64 holds every sum exactly, and every backend for GPUs multiplies it.
Value exactly(const Quantised& x) { return dequantise(x, STEPDOWN_FLOAT64); }
Value wrapped(Value sums) { return cast(cast(sums, STEPDOWN_INT64), STEPDOWN_INT32); }

Results integer_product(const Context& in) {
  const Quantised a{in[0], {}, in[2], -2};
  const Quantised b{in[1], {}, in[3], -1};
  return {in.flag(kAsFloat) ? multiply(a, b) : wrapped(multiply(exactly(a), exactly(b)))};
}

Results integer_convolution(const Context& in) {
  const Quantised x{in[0], {}, in[2]};
  const Quantised w{in[1], {}, in[3], 0};
  const Attributes attributes = convolution_attributes(in, in[0], in[1]);
  if (in.flag(kAsFloat)) return {convolve(x, w, {}, attributes)};
  return {wrapped(in.builder().emit(STEPDOWN_OP_CONV, {exactly(x), exactly(w)}, attributes))};
}

Results linear_product(const Context& in) {
  return {
      quantise({multiply({in[0], in[1], in[2], -2}, {in[3], in[4], in[5], -1}), in[6], in[7], -2},
               in[7].type())};
}

Results linear_convolution(const Context& in) {
  const Value bias = in[8] ? dequantise({in[8], as_scalar(in[1]) * in[4], {}, 0}) : Value();
  const Value sums = convolve({in[0], in[1], in[2]}, {in[3], in[4], in[5], 0}, bias,
                              convolution_attributes(in, in[0], in[3]));
  return {quantise({sums, in[6], in[7]}, in[7].type())};
}

// ---- What ONNX Runtime's tools make of those ----

Results dynamic_product(const Context& in) {
  return {
      plus(multiply(quantise_dynamically(cast(in[0], STEPDOWN_FLOAT32)), {in[1], in[2], in[3], -1}),
           in[4])};
}

Results product_to_reals(const Context& in) {
  const bool is_per_tensor = in[2].count() == 1;
  Value y =
      multiply({in[0], is_per_tensor ? in[2] : Value(), in[4], -2}, {in[1], in[3], in[5], -1});
  if (!is_per_tensor) y = expand(y * cast(in[2], y.type()), y.shape());
  return {plus(cast(y, in[2].type()), in[6])};
}

Value requantised(const Context& in, Value x, std::size_t scale) {
  if (!in[scale]) fail_invalid("It lacks a scale.");
  return quantise({x, in[scale], in[scale + 1]}, in[in[scale + 1] ? scale + 1 : 0].type());
}

template <Op op>
Results linear_binary(const Context& in) {
  if (!in[3]) fail_invalid("It lacks its second operand.");
  return {requantised(
      in, apply(op, dequantise({in[0], in[1], in[2]}), dequantise({in[3], in[4], in[5]})), 6)};
}

Results linear_mean(const Context& in) {
  require_rank(in[0], 3);
  Shape axes = sequence(in[0].rank());
  axes.erase(in.flag("channels_last") ? axes.end() - 1 : axes.begin() + 1);
  axes.erase(axes.begin());
  return {
      requantised(in, reduce(STEPDOWN_OP_REDUCE_MEAN, dequantise({in[0], in[1], in[2]}), axes), 3)};
}

Results linear_gemm(const Context& in) {
  const auto matrix = [&](std::size_t input, std::string_view flag) {
    return in.flag(flag) ? transpose(in[input], {1, 0}) : in[input];
  };
  Value sums =
      multiply({matrix(0, "transA"), in[1], in[2], -2}, {matrix(3, "transB"), in[4], in[5], -1});
  if (in[6]) sums = sums + cast(in[6], STEPDOWN_FLOAT32) * (as_scalar(in[1]) * in[4]);
  sums = sums * in.real("alpha", 1);
  return {in[7] ? requantised(in, sums, 7) : sums};
}

constexpr std::string_view kWindow = "auto_pad dilations group kernel_shape pads strides";

constexpr Operator kQuantisedOperators[] = {
    {"ConvInteger", 2, 4, kWindow, integer_convolution},
    {"DequantizeLinear", 2, 3, "axis block_size output_dtype", to_reals},
    {"DynamicQuantizeLinear", 1, 1, "", to_integers_dynamically},
    {"MatMulInteger", 2, 4, "", integer_product},
    {"QLinearConv", 8, 9, kWindow, linear_convolution},
    {"QLinearMatMul", 8, 8, "", linear_product},
    {"QuantizeLinear", 2, 3, "axis block_size output_dtype precision saturate", to_integers},
    {"com.microsoft.DequantizeLinear", 2, 3, "axis", to_reals},
    {"com.microsoft.DynamicQuantizeMatMul", 3, 5, "", dynamic_product},
    {"com.microsoft.MatMulIntegerToFloat", 4, 7, "", product_to_reals},
    {"com.microsoft.QGemm", 6, 9, "alpha transA transB", linear_gemm},
    {"com.microsoft.QLinearAdd", 2, 8, "", linear_binary<STEPDOWN_OP_ADD>},
    {"com.microsoft.QLinearGlobalAveragePool", 5, 5, "channels_last", linear_mean},
    {"com.microsoft.QLinearMul", 2, 8, "", linear_binary<STEPDOWN_OP_MUL>},
    {"com.microsoft.QuantizeLinear", 2, 3, "axis", to_integers},
};

}  // namespace

std::span<const Operator> quantised_operators() { return kQuantisedOperators; }

}  // namespace stepdown::core::onnx
