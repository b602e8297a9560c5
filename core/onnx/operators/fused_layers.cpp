// Layers that ONNX Runtime has fused with their activations. They are taken apart, and the backends
// fuse them again.

#include <fmt/format.h>

#include <algorithm>

#include "core/base/errors.hpp"
#include "core/base/text.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

struct FusedActivation {
  std::string_view op;
  std::string_view parameters{};  // The op's attributes, in the order of `activation_params`.
};

constexpr FusedActivation kFusedActivations[] = {{"Clip", "min max"},
                                                 {"Elu", "alpha"},
                                                 {"HardSigmoid", "alpha beta"},
                                                 {"HardSwish"},
                                                 {"LeakyRelu", "alpha"},
                                                 {"Relu"},
                                                 {"Selu", "alpha gamma"},
                                                 {"Sigmoid"},
                                                 {"Softplus"},
                                                 {"Softsign"},
                                                 {"Tanh"},
                                                 {"ThresholdedRelu", "alpha"}};

// FusedConv has the parameters in one list, and FusedGemm each in an attribute of its own.
std::vector<Attribute> activation_attributes(const Context& in, const FusedActivation& activation) {
  const std::vector<std::string> names = split(activation.parameters, ' ');
  const auto* listed = in.find<std::vector<float>>("activation_params");
  if (listed != nullptr && listed->size() < names.size()) {
    fail_invalid("Its 'activation_params' are too few.", std::to_string(listed->size()),
                 fmt::format("{} for {}", names.size(), activation.op));
  }
  std::vector<Attribute> attributes;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const float* value =
        listed != nullptr ? &(*listed)[i] : in.find<float>("activation_" + names[i]);
    if (value != nullptr) attributes.push_back({names[i], *value});
  }
  return attributes;
}

Value with_fused_activation(const Context& in, Value x) {
  const auto* name = in.find<std::string>("activation");
  if (name == nullptr || name->empty()) return x;
  const auto* activation = std::ranges::find(kFusedActivations, *name, &FusedActivation::op);
  if (activation == std::end(kFusedActivations)) {
    std::vector<std::string> known;
    for (const FusedActivation& each : kFusedActivations) known.emplace_back(each.op);
    fail_unsupported("Its 'activation' is a rare one.", *name, "one of " + join(known));
  }
  return translate_part(activation->op, in, {x}, activation_attributes(in, *activation));
}

Results fused_convolution(const Context& in) {
  const Value x = in[0];
  const Value weights = in[1];
  const Value bias = in[2];
  const Value residual = in[3];

  const Value sums = translate_as("Conv", in, {x, weights, bias})[0];
  if (residual) require_shape(residual, sums.shape(), "Its residual");
  return {with_fused_activation(in, plus(sums, residual))};
}

Results fused_gemm(const Context& in) {
  return {with_fused_activation(in, translate_as("Gemm", in, in.inputs())[0])};
}

Results product_with_gelu(const Context& in) {
  const Value x = in[0];
  const Value weights = in[1];
  const Value bias = in[2];
  return {apply(STEPDOWN_OP_GELU_TANH, plus(multiply(x, weights), bias))};
}

constexpr Operator kFusedLayerOperators[] = {
    {"com.microsoft.FusedConv", 2, 4,
     "activation activation_params auto_pad dilations group kernel_shape pads strides",
     fused_convolution},
    {"com.microsoft.FusedGemm", 2, 3,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
     fused_gemm},
    {"com.microsoft.GemmFastGelu", 2, 3, "", product_with_gelu},
};

}  // namespace

std::span<const Operator> fused_layer_operators() { return kFusedLayerOperators; }

}  // namespace stepdown::core::onnx
