#include "plugins/cpu/compiler/slices.hpp"

#include <algorithm>
#include <numeric>

#include "plugins/cpu/compiler/nodes.hpp"
#include "plugins/cpu/kernels/tuning.hpp"

namespace stepdown::cpu {
namespace {

using plugin::Node;
using plugin::Value;

constexpr Size kMaxSlices = 4096;
// Less arithmetic than this doesn't repay going through all the steps once more.
constexpr double kMinSliceWork = 200'000;
// With fewer uses of each weight in a slice, reading the weights again costs more than it saves.
constexpr double kMinWeightReuse = 64;
// With so many slices for each thread, it hardly matters that some threads get one more.
constexpr Size kManySlicesPerThread = 8;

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
  const bool is_elementwise = node.op <= STEPDOWN_OP_WHERE;  // ops.h numbers those first.
  if (is_elementwise) return broadcasts_by_item(node);
  switch (node.op) {
    case STEPDOWN_OP_ATTENTION:
    case STEPDOWN_OP_ROTARY:
    case STEPDOWN_OP_EXPAND: return broadcasts_by_item(node);
    case STEPDOWN_OP_TRANSPOSE: return attributes.list(STEPDOWN_ATTR_AXES)[0] == 0;
    case STEPDOWN_OP_SLICE: return keeps_size() && attributes.list(STEPDOWN_ATTR_STRIDES)[0] == 1;
    case STEPDOWN_OP_CONCAT: return attributes.axis() != 0 && varying == node.inputs.size();
    case STEPDOWN_OP_GATHER: return attributes.axis() == 0 ? !varies(node.inputs[0]) : first_alone;
    case STEPDOWN_OP_RESAMPLE: return attributes.axis() != 0 && first_alone;
    case STEPDOWN_OP_PAD:
    case STEPDOWN_OP_REDUCE_SUM:
    case STEPDOWN_OP_REDUCE_MEAN:
    case STEPDOWN_OP_REDUCE_MAX: return first_alone && keeps_size();
    case STEPDOWN_OP_ARG_MAX:
    case STEPDOWN_OP_CUMULATIVE_SUM:
    case STEPDOWN_OP_SOFTMAX: return attributes.axis() != 0;
    case STEPDOWN_OP_RMS_NORM:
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
    case STEPDOWN_OP_ATAN:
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

struct Workload {
  explicit Workload(const plugin::Subgraph& subgraph) {
    for (const Node& node : subgraph.nodes) {
      work += work_of(node);
      largest_bytes = std::max(largest_bytes, static_cast<double>(node.output.bytes()));
      if (multiplies(node) && !varies(node.inputs[1]))
        weights += static_cast<double>(node.inputs[1].count());
    }
  }

  [[nodiscard]] bool fits_the_cache(Size slices) const {
    return largest_bytes <= static_cast<double>(kSliceBytes * slices);
  }

  [[nodiscard]] bool repays(Size slices) const {
    const double work_each = work / static_cast<double>(slices);
    const bool weights_stay_cached = weights * sizeof(float) <= kL2Bytes;
    return work_each >= kMinSliceWork &&
           (weights_stay_cached || work_each >= kMinWeightReuse * weights);
  }

  double work = 0;
  double weights = 0;
  double largest_bytes = 0;  // Of any one value.
};

// The fewest slices that both fit the cache and can be dealt out evenly to the threads. If slices
// get too small to repay before that, the nearest that was found.
Slices choose_slices(const plugin::Subgraph& subgraph, int threads) {
  Slices best;
  const Size items = count_items(subgraph);
  if (items == 1) return best;
  const Workload workload(subgraph);
  for (Size count = 2; count <= std::min(items, kMaxSlices) && workload.repays(count); ++count) {
    const bool best_fits = workload.fits_the_cache(best.count);
    if (best_fits && best.side_by_side == threads) break;
    if (items % count != 0) continue;
    const bool deals_out_evenly = count % threads == 0 || count >= kManySlicesPerThread * threads;
    if (deals_out_evenly) {
      best.count = count;
      best.side_by_side = threads;
    } else if (!best_fits && best.side_by_side == 1) {
      best.count = count;  // It is nearer to fitting, though the threads must share each slice.
    }
  }
  return best;
}

}  // namespace

Slices cut_into_slices(plugin::Subgraph& subgraph, int threads) {
  Slices slices = choose_slices(subgraph, threads);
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

}  // namespace stepdown::cpu
