#include "plugins/onednn/lowering.hpp"

#include <algorithm>

#include "plugins/cpu/lowering/bfloat16.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/onednn/openmp.hpp"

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
  return suits_vector_kernels(node) || cpu::is_quantised_layer(node) ||
         node.op == STEPDOWN_OP_BLOCK_MATMUL;
}

// They generate no code for a new shape. But only oneDNN has VNNI without AVX-512, and with VNNI it
// convolves without gathering the windows.
bool suits_integer_kernels(const Node& node, const cpu::VectorKernels* kernels) {
  if (kernels == nullptr || !cpu::is_quantised_layer(node) || cpu::refusal(node)) return false;
  const bool is_dense = node.op == STEPDOWN_OP_QUANTIZED_MATMUL;
  return (is_dense && kernels->integers.sums_in_words) || !has_exact_integer_products();
}

// oneDNN is no faster at these, and generates and keeps code for each size of image or sound.
bool is_plain_transposed_convolution(const Node& node) {
  return node.op == STEPDOWN_OP_CONV_TRANSPOSE && node.inputs[1].constant != 0 &&
         node.attributes.integer(STEPDOWN_ATTR_GROUPS) == 1 && !cpu::refusal(node);
}

using LibraryLowering = View (*)(Compiler& compiler, const Group& group);

// Null if the group is left to plugins/cpu.
LibraryLowering library_lowering(const Group& group, const cpu::VectorKernels* kernels) {
  const Node& node = *group.head;
  if (node.output.type != STEPDOWN_FLOAT32) return nullptr;
  if (!cpu::multiplies(node) || suits_integer_kernels(node, kernels)) return nullptr;
  if (cpu::is_quantised_layer(node)) return lower_quantised_layer;
  if (node.op == STEPDOWN_OP_CONV_WEIGHT_GRADIENT) return lower_weight_gradient;
  if (kernels != nullptr && suits_vector_kernels(node)) return nullptr;
  if (kernels != nullptr && cpu::uses_bfloat16(node, *kernels)) return nullptr;
  if (kernels != nullptr && is_plain_transposed_convolution(node)) return nullptr;
  if (node.op != STEPDOWN_OP_MATMUL) return lower_convolution;
  return cpu::is_dense_layer(node) ? lower_dense_layer : lower_matmul;
}

}  // namespace

std::optional<Reason> refusal(const Node& node, bool has_vector_kernels) {
  if (std::optional<Reason> reason = cpu::refuse_unknown_types(node)) return reason;
  switch (node.op) {
    case STEPDOWN_OP_MATMUL:
      if (node.output.type != STEPDOWN_FLOAT32) return cpu::refusal(node);
      if (node.output.shape.size() > DNNL_MAX_NDIMS)
        return unsupported(shape_text(node.output.shape), "at most 12 axes");
      return refuse_primitive(node);
    case STEPDOWN_OP_CONV:
    case STEPDOWN_OP_CONV_TRANSPOSE:
    case STEPDOWN_OP_CONV_WEIGHT_GRADIENT: return refuse_primitive(node);
    case STEPDOWN_OP_QUANTIZED_MATMUL:
    case STEPDOWN_OP_QUANTIZED_CONV:
      if (node.inputs[1].constant == 0)
        return unsupported("weights that are computed", "constant ones");
      return refuse_huge(node);
    case STEPDOWN_OP_LSTM:
    case STEPDOWN_OP_GRU:
    case STEPDOWN_OP_ATTENTION:
    case STEPDOWN_OP_BLOCK_MATMUL:
    case STEPDOWN_OP_BLOCK_GATHER:
    case STEPDOWN_OP_INTEGER_MATMUL:
    case STEPDOWN_OP_QUANTIZED_LSTM:
      if (has_vector_kernels) return cpu::refusal(node);
      return unsupported("this op without the vector kernels", "its parts");
    default: return cpu::refusal(node);
  }
}

cpu::FusionRules fusion_rules(bool has_vector_kernels) {
  return {.is_vector_layer = has_vector_kernels ? is_finished_by_vector_kernels : nullptr,
          .has_library = true};
}

View lower(Compiler& compiler, const Group& group) {
  const LibraryLowering lowering = library_lowering(group, compiler.kernels());
  if (lowering == nullptr) return cpu::lower(compiler, group);
  require_room_for_onednn();
  const SingleThreaded single_threaded;
  return lowering(compiler, group);
}

}  // namespace stepdown::onednn
