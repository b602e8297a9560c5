#include "plugins/onednn/lowering.hpp"

#include <algorithm>

#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::onednn {
namespace {

using plugin::Node;
using plugin::unsupported;

// ---- What is taken ----

// oneDNN's kernels count in 32 bits in places.
std::optional<Reason> refuse_huge(const Node& node) {
  std::uint64_t largest = node.output.bytes();
  for (const plugin::Value& input : node.inputs) largest = std::max(largest, input.bytes());
  const std::uint64_t floats = largest / sizeof(float);
  if (floats <= INT32_MAX) return std::nullopt;
  return unsupported("a tensor of " + std::to_string(floats) + " elements", "fewer than 2^31");
}

std::optional<Reason> refuse_primitive(const Node& node) {
  if (std::optional<Reason> reason = cpu::refuse_unless_float32(node)) return reason;
  return refuse_huge(node);
}

// ---- Whose kernel is the faster ----

// Dense layers, and convolutions over one or two axes that have one group, or one for each channel.
bool suits_vector_kernels(const Node& node) {
  if (node.op != STEPDOWN_OP_CONV) return cpu::is_dense_layer(node);
  // Weights that are being trained are packed in each run, which only many pixels repay.
  constexpr Size kMinPixelsToRepack = 256;
  const Size pixels = node.output.count() / node.output.shape[1];
  const bool repays_packing = node.inputs[1].constant != 0 || pixels >= kMinPixelsToRepack;
  const bool has_plain_groups =
      node.attributes.integer(STEPDOWN_ATTR_GROUPS) == 1 || cpu::is_depthwise(node);
  return repays_packing && has_plain_groups && !cpu::refusal(node);
}

// A quantised layer's sums are oneDNN's, but the vector kernels finish them.
bool is_finished_by_vector_kernels(const Node& node) {
  return suits_vector_kernels(node) || cpu::is_quantised_layer(node);
}

bool is_eltwise(const Node& node) { return eltwise_of(node).has_value(); }

View lower_product(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  if (compiler.kernels() != nullptr && (group.attention || suits_vector_kernels(node)))
    return cpu::lower(compiler, group);
  if (node.op != STEPDOWN_OP_MATMUL) return lower_convolution(compiler, group);
  return cpu::is_dense_layer(node) ? lower_dense_layer(compiler, group)
                                   : lower_matmul(compiler, group);
}

View lower_any_pooling(Compiler& compiler, const Node& node, cpu::PoolKind kind,
                       const Window& window) {
  const Layout input = compiler.view(node.inputs[0]).layout;
  if (compiler.kernels() != nullptr && cpu::can_pool_in_place(input))
    return cpu::add_pooling(compiler, node, kind, window);
  return add_pooling(compiler, node, kind, window);
}

View lower_mean(Compiler& compiler, const Group& group) {
  constexpr std::size_t kMaxPooledRank = 5;
  const Node& node = *group.head;
  const plugin::Value& input = node.inputs[0];
  const bool can_pool = input.shape.size() <= kMaxPooledRank && input.count() <= INT32_MAX;
  if (!can_pool || !cpu::suits_pooling(node, compiler.view(input).layout))
    return cpu::lower(compiler, group);
  return lower_any_pooling(compiler, node, cpu::PoolKind::kAverage,
                           Window::plain(cpu::spatial_sizes(input.shape)));
}

View lower_activation(Compiler& compiler, const Node& node, const Eltwise& function) {
  const View wide = compiler.converted(compiler.view(node.inputs[0]), STEPDOWN_FLOAT32);
  const View x = compiler.dense(wide);
  const std::optional<cpu::Activation> activation = cpu::vector_activation(node);
  // The vector kernels would write to a blocked layout's padding, which must stay zero.
  const bool use_vector_kernel =
      compiler.kernels() != nullptr && activation && !x.layout.is_padded();
  const View result = use_vector_kernel ? cpu::add_activation(compiler, x, *activation)
                                        : add_eltwise(compiler, x, function);
  return compiler.converted(result, node.output.type);
}

}  // namespace

std::optional<Reason> refusal(const Node& node, bool has_vector_kernels) {
  if (std::optional<Reason> reason = cpu::refuse_unknown_types(node)) return reason;
  switch (node.op) {
    case STEPDOWN_OP_MATMUL:
      if (node.output.shape.size() > DNNL_MAX_NDIMS)
        return unsupported(shape_text(node.output.shape), "at most 12 axes");
      return refuse_primitive(node);
    case STEPDOWN_OP_MAX_POOL:
    case STEPDOWN_OP_AVERAGE_POOL:
      if (std::optional<Reason> reason = cpu::refuse_empty_windows(node)) return reason;
      return refuse_primitive(node);
    case STEPDOWN_OP_CONV:
    case STEPDOWN_OP_CONV_TRANSPOSE:
    case STEPDOWN_OP_CONV_WEIGHT_GRADIENT:
    case STEPDOWN_OP_SOFTMAX:
    case STEPDOWN_OP_LAYER_NORM: return refuse_primitive(node);
    case STEPDOWN_OP_QUANTIZED_MATMUL:
    case STEPDOWN_OP_QUANTIZED_CONV:
      if (node.inputs[1].constant == 0)
        return unsupported("weights that are computed", "constant ones");
      return refuse_huge(node);
    case STEPDOWN_OP_MAX_POOL_GRADIENT:
      if (!has_vector_kernels) return unsupported("a pool's gradient", "its parts");
      return cpu::refusal(node);
    // oneDNN's LogSoftmax and Softplus are not used: they lose the digits of results near 0.
    default: return cpu::refusal(node);
  }
}

cpu::FusionRules fusion_rules(bool has_vector_kernels) {
  return {.is_vector_layer = has_vector_kernels ? is_finished_by_vector_kernels : nullptr,
          .is_library_activation = is_eltwise};
}

bool leans_on_library(const std::vector<Group>& groups) {
  constexpr double kMaxShareOnOneThread = 0.02;
  double all_work = 0;
  double library_work = 0;
  for (const Group& group : groups) {
    for (const Node* node : group.nodes) {
      all_work += cpu::work_of(*node);
      if (cpu::multiplies(*node) && !group.attention && !suits_vector_kernels(*node))
        library_work += cpu::work_of(*node);
    }
  }
  return library_work > kMaxShareOnOneThread * all_work;
}

View lower(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const bool has_vector_kernels = compiler.kernels() != nullptr;
  switch (node.op) {
    case STEPDOWN_OP_MATMUL:
    case STEPDOWN_OP_CONV:
    case STEPDOWN_OP_CONV_TRANSPOSE: return lower_product(compiler, group);
    case STEPDOWN_OP_QUANTIZED_MATMUL:
    case STEPDOWN_OP_QUANTIZED_CONV: return lower_quantised_layer(compiler, group);
    case STEPDOWN_OP_CONV_WEIGHT_GRADIENT: return lower_weight_gradient(compiler, group);
    case STEPDOWN_OP_MAX_POOL:
    case STEPDOWN_OP_AVERAGE_POOL:
      return lower_any_pooling(compiler, node, cpu::pool_kind(node), Window::of(node));
    case STEPDOWN_OP_REDUCE_MEAN: return lower_mean(compiler, group);
    case STEPDOWN_OP_SOFTMAX: {
      const bool is_of_rows = node.attributes.axis() + 1 == node.output.shape.size();
      return has_vector_kernels && is_of_rows ? cpu::lower(compiler, group)
                                              : lower_softmax(compiler, group);
    }
    case STEPDOWN_OP_LAYER_NORM:
      return has_vector_kernels ? cpu::lower(compiler, group) : lower_layer_norm(compiler, group);
    default: break;
  }
  const std::optional<Eltwise> function = eltwise_of(node);
  if (function && cpu::computed_as(node.output.type) == STEPDOWN_FLOAT32)
    return lower_activation(compiler, node, *function);
  return cpu::lower(compiler, group);
}

}  // namespace stepdown::onednn
