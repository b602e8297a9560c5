#include "plugins/cpu/compiler/nodes.hpp"

#include <algorithm>

namespace stepdown::cpu {
namespace {

using plugin::Node;

// The products that are summed into each result of a node that multiplies.
Size depth_of(const Node& node) {
  const plugin::Value& first = node.inputs[0];
  const plugin::Value& weights = node.inputs[1];
  switch (node.op) {
    case STEPDOWN_OP_MATMUL: {
      const bool is_transposed = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) != 0;
      return first.shape[first.shape.size() - (is_transposed ? 2 : 1)];
    }
    case STEPDOWN_OP_QUANTIZED_MATMUL: return weights.shape[0];
    case STEPDOWN_OP_CONV_WEIGHT_GRADIENT: return first.count() / node.output.shape[0];
    default: return weights.count() / node.output.shape[1];
  }
}

}  // namespace

bool is_depthwise(const Node& node) {
  if (node.op != STEPDOWN_OP_CONV) return false;
  const Size groups = node.attributes.integer(STEPDOWN_ATTR_GROUPS);
  return groups > 1 && groups == node.inputs[0].shape[1] && groups == node.output.shape[1];
}

bool is_pointwise(const Node& node) {
  if (node.op != STEPDOWN_OP_CONV || node.attributes.integer(STEPDOWN_ATTR_GROUPS) != 1)
    return false;
  const auto spatial = [](const plugin::Value& value) { return std::span(value.shape).subspan(2); };
  const bool has_one_tap = element_count(spatial(node.inputs[1])) == 1;
  const bool has_no_stride = element_count(node.attributes.list(STEPDOWN_ATTR_STRIDES)) == 1;
  const bool has_no_padding = std::ranges::equal(spatial(node.inputs[0]), spatial(node.output));
  return has_one_tap && has_no_stride && has_no_padding;
}

bool is_quantised_layer(const Node& node) {
  return node.op == STEPDOWN_OP_QUANTIZED_MATMUL || node.op == STEPDOWN_OP_QUANTIZED_CONV;
}

bool multiplies(const Node& node) {
  return node.op == STEPDOWN_OP_MATMUL || node.op == STEPDOWN_OP_CONV ||
         node.op == STEPDOWN_OP_CONV_TRANSPOSE || node.op == STEPDOWN_OP_CONV_WEIGHT_GRADIENT ||
         is_quantised_layer(node);
}

double work_of(const Node& node) {
  const auto results = static_cast<double>(node.output.count());
  if (node.op == STEPDOWN_OP_ATTENTION)  // Two products, with a term for each key.
    return 2 * results * static_cast<double>(node.inputs[1].shape[2]);
  return multiplies(node) ? results * static_cast<double>(depth_of(node)) : results;
}

std::optional<Activation> vector_activation(const Node& node) {
  const auto real = [&](stepdown_attribute_id id) {
    return static_cast<float>(node.attributes.real(id));
  };
  constexpr Activation kRelu{Activation::kClamp, 0, INFINITY};
  switch (node.op) {
    case STEPDOWN_OP_RELU: return kRelu;
    case STEPDOWN_OP_LEAKY_RELU: {
      const float slope = real(STEPDOWN_ATTR_ALPHA);
      return slope == 0 ? kRelu : Activation{Activation::kLeakyRelu, slope};
    }
    case STEPDOWN_OP_CLIP:
      return Activation{Activation::kClamp, real(STEPDOWN_ATTR_ALPHA), real(STEPDOWN_ATTR_BETA)};
    case STEPDOWN_OP_ELU: return Activation{Activation::kElu, real(STEPDOWN_ATTR_ALPHA)};
    case STEPDOWN_OP_EXP: return Activation{Activation::kExp};
    case STEPDOWN_OP_SIGMOID: return Activation{Activation::kSigmoid};
    case STEPDOWN_OP_TANH: return Activation{Activation::kTanh};
    case STEPDOWN_OP_GELU: return Activation{Activation::kGelu};
    case STEPDOWN_OP_GELU_TANH: return Activation{Activation::kGeluTanh};
    case STEPDOWN_OP_SWISH: return Activation{Activation::kSwish};
    case STEPDOWN_OP_HARD_SWISH: return Activation{Activation::kHardSwish};
    case STEPDOWN_OP_SOFTPLUS: return Activation{Activation::kSoftplus};
    case STEPDOWN_OP_ERF: return Activation{Activation::kErf};
    case STEPDOWN_OP_LOG: return Activation{Activation::kLog};
    case STEPDOWN_OP_SIN: return Activation{Activation::kSin};
    case STEPDOWN_OP_COS: return Activation{Activation::kCos};
    case STEPDOWN_OP_SQRT: return Activation{Activation::kSqrt};
    case STEPDOWN_OP_ABS: return Activation{Activation::kAbs};
    case STEPDOWN_OP_NEG: return Activation{Activation::kNeg};
    case STEPDOWN_OP_FLOOR: return Activation{Activation::kFloor};
    case STEPDOWN_OP_CEIL: return Activation{Activation::kCeil};
    case STEPDOWN_OP_ROUND: return Activation{Activation::kRound};
    default: return std::nullopt;
  }
}

}  // namespace stepdown::cpu
