// Taking composite ops apart. The table in ops.cpp says which of these is whose.
#pragma once

#include <numbers>

#include "core/graph/builder.hpp"

namespace stepdown::core {

// The same value from other ops, or an empty Value if it is no composite.
Value decompose(Value value);

// For a decomposition that reads sizes, and is to serve a whole family of shapes. `parts` may ask
// `whole` for its type and shape, and for nothing else.
using Parts = Value (*)(Value whole, const std::vector<Value>& inputs,
                        const Attributes& attributes);
Value decompose_repeatably(Value value, Parts parts);

// Of the approximation of GELU by tanh.
inline constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kTanhCubic = 0.044715;

// The parts of a 16-bit function work in float32.
Value decompose_gelu(Value value);
Value decompose_gelu_tanh(Value value);
Value decompose_swish(Value value);
Value decompose_hard_swish(Value value);
Value decompose_softmax(Value value);
Value decompose_log_softmax(Value value);
Value decompose_layer_norm(Value value);
Value decompose_rms_norm(Value value);

Value decompose_quantize(Value value);
Value decompose_dequantize(Value value);
Value decompose_quantized_matmul(Value value);
Value decompose_quantized_conv(Value value);
Value decompose_quantization_parameters(Value value);
Value decompose_integer_matmul(Value value);
Value decompose_random(Value value);
Value decompose_weight_gradient(Value value);
Value decompose_pool_gradient(Value value);

}  // namespace stepdown::core
