#include "plugins/cpu/compiler/slices.hpp"

#include <algorithm>
#include <numeric>

#include "plugins/cpu/compiler/fusion.hpp"

namespace stepdown::onednn {
namespace {

using plugin::Node;
using plugin::Value;

constexpr double kCachedBytes = 512 << 10;
// With fewer uses of each weight in a slice, reading the weights again costs more than it saves.
constexpr double kLeastReuse = 64;

bool varies(const Value& value) { return value.constant == 0; }

// Whether each input has the result's first axis, or is the same all along it.
bool broadcasts_by_item(const Node& node) {
  const Shape& shape = node.output.shape;
  return std::ranges::all_of(node.inputs, [&](const Value& input) {
    const bool is_as_high = input.shape.size() == shape.size();
    return varies(input) ? is_as_high && input.shape[0] == shape[0]
                         : !is_as_high || input.shape[0] == 1;
  });
}

// For a node whose result has an axis.
bool keeps_items_apart(const Node& node) {
  const plugin::Attributes& attributes = node.attributes;
  const auto varying = static_cast<std::size_t>(std::ranges::count_if(node.inputs, varies));
  const bool first_alone = varying == 1 && varies(node.inputs[0]);
  const auto keeps_size = [&] { return node.inputs[0].shape[0] == node.output.shape[0]; };
  if (varying == 0) return false;
  if (node.op <= STEPDOWN_OP_WHERE) return broadcasts_by_item(node);
  switch (node.op) {
    case STEPDOWN_OP_EXPAND: return broadcasts_by_item(node);
    case STEPDOWN_OP_TRANSPOSE: return attributes.list(STEPDOWN_ATTR_AXES)[0] == 0;
    case STEPDOWN_OP_SLICE: return keeps_size() && attributes.list(STEPDOWN_ATTR_STRIDES)[0] == 1;
    case STEPDOWN_OP_CONCAT: return attributes.axis() != 0 && varying == node.inputs.size();
    case STEPDOWN_OP_GATHER: return attributes.axis() == 0 ? !varies(node.inputs[0]) : first_alone;
    case STEPDOWN_OP_PAD:
    case STEPDOWN_OP_REDUCE_SUM:
    case STEPDOWN_OP_REDUCE_MEAN:
    case STEPDOWN_OP_REDUCE_MAX: return first_alone && keeps_size();
    case STEPDOWN_OP_ARG_MAX:
    case STEPDOWN_OP_CUMULATIVE_SUM:
    case STEPDOWN_OP_SOFTMAX: return attributes.axis() != 0;
    case STEPDOWN_OP_LAYER_NORM: return first_alone && node.output.shape.size() > 1;
    case STEPDOWN_OP_MATMUL:
      return node.output.shape.size() > 2
                 ? broadcasts_by_item(node)
                 : first_alone && attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) == 0;
    case STEPDOWN_OP_QUANTIZE:
    case STEPDOWN_OP_DEQUANTIZE:
    case STEPDOWN_OP_QUANTIZED_MATMUL:
    case STEPDOWN_OP_QUANTIZED_CONV:
    case STEPDOWN_OP_RESHAPE:
    case STEPDOWN_OP_CONV:
    case STEPDOWN_OP_CONV_TRANSPOSE:
    case STEPDOWN_OP_MAX_POOL:
    case STEPDOWN_OP_AVERAGE_POOL:
    case STEPDOWN_OP_GELU:
    case STEPDOWN_OP_GELU_TANH:
    case STEPDOWN_OP_SWISH:
    case STEPDOWN_OP_HARD_SWISH: return first_alone;
    default: return false;
  }
}

// The most parts that every value can be cut into.
std::int64_t count_items(const plugin::Subgraph& subgraph) {
  std::int64_t items = 0;
  for (const Value& input : subgraph.inputs)
    items = std::gcd(items, input.shape.empty() ? 1 : input.shape[0]);
  for (const Node& node : subgraph.nodes) {
    if (items <= 1 || node.output.shape.empty() || !keeps_items_apart(node)) return 1;
    items = std::gcd(items, node.output.shape[0]);
  }
  return items;
}

Slices choose(const plugin::Subgraph& subgraph, int threads) {
  Slices best;
  const std::int64_t items = count_items(subgraph);
  if (items == 1) return best;
  double work = 0;
  double weights = 0;
  double largest = 0;
  for (const Node& node : subgraph.nodes) {
    work += work_of(node);
    largest = std::max(largest, static_cast<double>(node.output.bytes()));
    if (multiplies(node) && !varies(node.inputs[1]))
      weights += static_cast<double>(node.inputs[1].count());
  }
  // The fewest slices that fit the cache and keep the threads busy, or else the nearest to that.
  for (std::int64_t count = 2; count <= std::min<std::int64_t>(items, 4096); ++count) {
    const double each = work / static_cast<double>(count);
    const bool fits = largest <= kCachedBytes * static_cast<double>(best.count);
    if (each < 200'000 ||
        (weights * sizeof(float) > kCachedBytes && each < kLeastReuse * weights) ||
        (fits && best.side_by_side == threads))
      break;
    const bool is_even = count % threads == 0 || count >= std::int64_t{8} * threads;
    if (items % count != 0 || (!is_even && (fits || best.side_by_side > 1))) continue;
    best.count = count;
    best.side_by_side = is_even ? threads : 1;
  }
  return best;
}

}  // namespace

Slices cut_into_slices(plugin::Subgraph& subgraph, int threads) {
  Slices slices = choose(subgraph, threads);
  const auto cut = [&](Value& value) {
    if (slices.count > 1 && varies(value)) value.shape[0] /= slices.count;
    return value.bytes();
  };
  for (Value& input : subgraph.inputs) slices.input_bytes.push_back(cut(input));
  for (Value& output : subgraph.outputs) slices.output_bytes.push_back(cut(output));
  for (Node& node : subgraph.nodes) {
    std::ranges::for_each(node.inputs, cut);
    cut(node.output);
  }
  return slices;
}

}  // namespace stepdown::onednn
