#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::onednn {
namespace {

using plugin::Node;
using plugin::unsupported;

using Check = std::optional<Reason> (*)(const Node&);

std::string type_name(const Node& node) { return std::string(type_info(node.inputs[0].type).name); }

std::optional<Reason> any(const Node& /*node*/) { return std::nullopt; }

std::optional<Reason> unary(const Node& node) {
  if (has_own_unary_kernel(node.op) || node.output.type != STEPDOWN_FLOAT64) return std::nullopt;
  return unsupported(type_name(node), "float32 or narrower");
}

// oneDNN's kernels count in 32 bits in places.
std::optional<Reason> modest(const Node& node) {
  std::uint64_t largest = node.output.bytes();
  for (const plugin::Value& input : node.inputs) largest = std::max(largest, input.bytes());
  if (largest / sizeof(float) <= INT32_MAX) return std::nullopt;
  return unsupported("a tensor of " + std::to_string(largest / sizeof(float)) + " elements",
                     "fewer than 2^31");
}

std::optional<Reason> primitive(const Node& node) {
  return node.inputs[0].type != STEPDOWN_FLOAT32 ? unsupported(type_name(node), "float32")
                                                 : modest(node);
}

std::optional<Reason> quantised(const Node& node) {
  return node.inputs[1].constant == 0 ? unsupported("weights that are computed", "constant ones")
                                      : modest(node);
}

std::optional<Reason> matmul(const Node& node) {
  if (node.output.shape.size() <= DNNL_MAX_NDIMS) return primitive(node);
  return unsupported(shape_text(node.output.shape), "at most 12 axes");
}

// oneDNN has no answer for a window that sees only padding.
std::optional<Reason> pooling(const Node& node) {
  const Window window = Window::of(node);
  const Shape& kernel = node.attributes.list(STEPDOWN_ATTR_KERNEL);
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    const std::int64_t extent = (kernel[i] - 1) * (window.dilations[i] + 1) + 1;
    if (std::max(window.before[i], window.after[i]) >= extent ||
        window.dilations[i] >= node.inputs[0].shape[i + 2]) {
      return unsupported("a window that may see only padding", "data under every window");
    }
  }
  return primitive(node);
}

struct Lowering {
  plugin::Op first;  // A run of ops, as ops.h numbers them.
  plugin::Op last;
  Check check;
  View (*lower)(Compiler&, const Group&);
};

constexpr Lowering kLowerings[] = {
    {STEPDOWN_OP_ABS, STEPDOWN_OP_RELU, any, lower_unary},
    {STEPDOWN_OP_FLOOR, STEPDOWN_OP_CLIP, unary, lower_unary},
    {STEPDOWN_OP_CAST, STEPDOWN_OP_CAST, any, lower_cast},
    {STEPDOWN_OP_ADD, STEPDOWN_OP_LESS_OR_EQUAL, any, lower_binary},
    {STEPDOWN_OP_WHERE, STEPDOWN_OP_WHERE, any, lower_where},
    {STEPDOWN_OP_RESHAPE, STEPDOWN_OP_RESHAPE, any, lower_reshape},
    {STEPDOWN_OP_TRANSPOSE, STEPDOWN_OP_TRANSPOSE, any, lower_transpose},
    {STEPDOWN_OP_SLICE, STEPDOWN_OP_SLICE, any, lower_slice},
    {STEPDOWN_OP_EXPAND, STEPDOWN_OP_EXPAND, any, lower_expand},
    {STEPDOWN_OP_CONCAT, STEPDOWN_OP_CONCAT, any, lower_concat},
    {STEPDOWN_OP_PAD, STEPDOWN_OP_PAD, any, lower_pad},
    {STEPDOWN_OP_GATHER, STEPDOWN_OP_GATHER, any, lower_gather},
    {STEPDOWN_OP_REDUCE_SUM, STEPDOWN_OP_REDUCE_MAX, any, lower_reduction},
    {STEPDOWN_OP_ARG_MIN, STEPDOWN_OP_CUMULATIVE_SUM, any, lower_scan},
    {STEPDOWN_OP_MATMUL, STEPDOWN_OP_MATMUL, matmul, lower_matmul},
    {STEPDOWN_OP_CONV, STEPDOWN_OP_CONV_TRANSPOSE, primitive, lower_convolution},
    {STEPDOWN_OP_MAX_POOL, STEPDOWN_OP_MAX_POOL, pooling, lower_pooling},
    {STEPDOWN_OP_MAX_POOL_INDICES, STEPDOWN_OP_MAX_POOL_INDICES, primitive, lower_pool_indices},
    {STEPDOWN_OP_AVERAGE_POOL, STEPDOWN_OP_AVERAGE_POOL, pooling, lower_pooling},
    {STEPDOWN_OP_GELU, STEPDOWN_OP_HARD_SWISH, unary, lower_unary},
    // Not LogSoftmax: oneDNN's loses the digits of results near 0, and its parts don't.
    {STEPDOWN_OP_SOFTMAX, STEPDOWN_OP_SOFTMAX, primitive, lower_softmax},
    {STEPDOWN_OP_LAYER_NORM, STEPDOWN_OP_LAYER_NORM, primitive, lower_layer_norm},
    {STEPDOWN_OP_QUANTIZE, STEPDOWN_OP_DEQUANTIZE, any, lower_quantisation},
    {STEPDOWN_OP_QUANTIZED_MATMUL, STEPDOWN_OP_QUANTIZED_CONV, quantised, lower_quantised_layer},
    {STEPDOWN_OP_GATHER_GRADIENT, STEPDOWN_OP_GATHER_GRADIENT, primitive, lower_gather_gradient},
    {STEPDOWN_OP_CONV_WEIGHT_GRADIENT, STEPDOWN_OP_CONV_WEIGHT_GRADIENT, primitive,
     lower_weight_gradient},
    {STEPDOWN_OP_MAX_POOL_GRADIENT, STEPDOWN_OP_MAX_POOL_GRADIENT, primitive, lower_pool_gradient},
};

const Lowering* find(plugin::Op op) {
  for (const Lowering& lowering : kLowerings) {
    if (op >= lowering.first && op <= lowering.last) return &lowering;
  }
  return nullptr;
}

}  // namespace

std::optional<Reason> refusal(const Node& node, bool has_own_kernels) {
  if (node.op == STEPDOWN_OP_MAX_POOL_GRADIENT &&
      (!has_own_kernels || node.output.shape.size() > 4))
    return unsupported("a pool's gradient", "its parts");
  const Lowering* lowering = find(node.op);
  if (lowering == nullptr)
    return unsupported("op " + std::to_string(node.op) + " of stepdown/ops.h");
  const auto unknown = [](const plugin::Value& value) { return type_info(value.type).bytes == 0; };
  if (unknown(node.output) || std::any_of(node.inputs.begin(), node.inputs.end(), unknown)) {
    return unsupported("an element type of a newer core");
  }
  return lowering->check(node);
}

View lower(Compiler& compiler, const Group& group) {
  return find(group.head->op)->lower(compiler, group);
}

}  // namespace stepdown::onednn
