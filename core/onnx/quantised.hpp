// Quantised tensors and layers, in whichever of its three manners a model spells them.
#pragma once

#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {

// Stands for (values - zero) * scale. Those two are scalars, or vectors along `axis`, or have one
// entry for each `block` along it. Without a scale it is 1, and without a zero point 0.
struct Quantised {
  Value values;
  Value scale{};
  Value zero{};
  Size axis = 1;
  Size block = 0;
};

// Scales that aren't scalars go with the rows on the left of a product, and the columns on the
// right.
inline constexpr Size kRows = -2;
inline constexpr Size kColumns = -1;

// Three inputs in a row: values, their scale and their zero point.
inline Quantised quantised_inputs(const Context& in, std::size_t first, Size axis = 1) {
  return {.values = in[first], .scale = in[first + 1], .zero = in[first + 2], .axis = axis};
}

Value dequantise(const Quantised& x, Type type = STEPDOWN_FLOAT32);
// `to.values` is the real tensor.
Value quantise(const Quantised& to, Type type);
// A quantised op's result. Without a zero point, it has the type of `like`.
Value requantised(Value real, Value scale, Value zero, const Quantised& like);
// With the scale and the zero point that cover all of x in uint8.
Quantised quantise_dynamically(Value x);

// In float32. They use the integer ops if the operands suit those. `bias` is real, and may be
// empty.
Value multiply(const Quantised& a, const Quantised& b);
Value convolve(const Quantised& x, const Quantised& w, Value bias, const Attributes& attributes);

// In int32, for operands without scales. Empty unless they suit STEPDOWN_OP_INTEGER_MATMUL.
Value integer_product_of_matrices(const Quantised& a, const Quantised& b);

// What STEPDOWN_OP_QUANTIZED_LSTM has in place of an LSTM's first three inputs.
struct QuantisedLstmInputs {
  Quantised x;
  Value input_weights;
  Value recurrent_weights;
  Value scales;
  Value zeros;
};
// `in` has an LSTM's inputs, which the quantised ones stand for. They serve a layer that has no op.
Results quantised_lstm(const Context& in, const QuantisedLstmInputs& quantised);

// The same numbers, moved by 128 into the other 8-bit type if they aren't in this one.
Value shifted(Value x, Type type);

// Gives a Conv, Gemm or MatMul between DequantizeLinear nodes the inputs of those too, and marks an
// integer product that is only cast to float32.
void link_quantised(Model& model, const std::vector<Node*>& nodes);
inline constexpr const char* kAsFloat = "as float";

// For a node that was linked so. Otherwise these are empty.
Value quantised_layer(const Context& in, bool transposed);
Value quantised_convolution(const Context& in, const Attributes& attributes);

}  // namespace stepdown::core::onnx
