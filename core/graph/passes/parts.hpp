// Taking composite ops apart. The table in ops.cpp says which of these is whose.
#pragma once

#include <numbers>

#include "core/graph/builder.hpp"

namespace stepdown::core {

// The same value from other ops, or an empty Value if it is no composite.
Value decompose(Value value);

// Of the approximation of GELU by tanh.
inline constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kTanhCubic = 0.044715;

// The parts of a 16-bit function work in float32.
Value gelu_parts(Value value);
Value gelu_tanh_parts(Value value);
Value swish_parts(Value value);
Value hard_swish_parts(Value value);
Value softmax_parts(Value value);
Value log_softmax_parts(Value value);
Value layer_norm_parts(Value value);

Value quantize_parts(Value value);
Value dequantize_parts(Value value);
Value quantized_matmul_parts(Value value);
Value quantized_conv_parts(Value value);
Value quantization_parameters_parts(Value value);
Value weight_gradient_parts(Value value);
Value pool_gradient_parts(Value value);

}  // namespace stepdown::core
