// Ops that walk along an axis. A tensor is seen as [outer, size, inner] around it, and a line is
// the `size` elements that give one result.

#include <algorithm>

#include "common/axes.hpp"
#include "common/strides.hpp"
#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

using plugin::AxisSplit;
using plugin::Node;

// Long sums of floats would drift.
template <class T>
using Total = std::conditional_t<std::is_same_v<T, float>, double, T>;

// Neighbouring lines are walked together, so that memory is read in order.
constexpr Size kBundleLines = 64;

struct Bundle {
  Size first_input;
  Size first_output;
  Size lines;
};

template <class Body>
void for_each_bundle(const AxisSplit& split, const Body& body) {
  const Size bundles = ceil_div(split.inner, kBundleLines);
  const Size work_each = split.size * std::min(split.inner, kBundleLines);
  parallel_for(split.outer * bundles, work_each, [&](Size begin, Size end) {
    for (Size i = begin; i < end; ++i) {
      const Size outer = i / bundles;
      const Size inner = i % bundles * kBundleLines;
      body(Bundle{.first_input = outer * split.size * split.inner + inner,
                  .first_output = outer * split.inner + inner,
                  .lines = std::min(kBundleLines, split.inner - inner)});
    }
  });
}

// ---- Kernels. The places of each are its input, then its output. ----

template <class T>
const T* input_of(Addresses at) {
  return reinterpret_cast<const T*>(at[0]);
}
template <class T>
T* output_of(Addresses at) {
  return reinterpret_cast<T*>(at[1]);
}

template <class T, class Function>
Kernel fold_kernel(const AxisSplit& split, Function function, Size divisor = 1) {
  return [=](Addresses at) {
    for_each_bundle(split, [&](const Bundle& bundle) {
      const T* x = input_of<T>(at) + bundle.first_input;
      T* y = output_of<T>(at) + bundle.first_output;
      const Size lines = bundle.lines;
      std::array<Total<T>, kBundleLines> totals;
      std::copy_n(x, lines, totals.begin());
      for (Size i = 1; i < split.size; ++i) {
        for (Size line = 0; line < lines; ++line)
          totals[line] = function(totals[line], Total<T>{x[i * split.inner + line]});
      }
      for (Size line = 0; line < lines; ++line)
        y[line] = static_cast<T>(totals[line] / static_cast<Total<T>>(divisor));
    });
  };
}

// `terms` went into each result. That is more than split.size if those are partial sums.
template <class T>
Kernel reduction_kernel(plugin::Op op, const AxisSplit& split, Size terms) {
  switch (op) {
    case STEPDOWN_OP_REDUCE_PRODUCT: return fold_kernel<T>(split, arithmetic::kMul);
    case STEPDOWN_OP_REDUCE_MIN: return fold_kernel<T>(split, arithmetic::kMin);
    case STEPDOWN_OP_REDUCE_MAX: return fold_kernel<T>(split, arithmetic::kMax);
    default:
      return fold_kernel<T>(split, arithmetic::kAdd, op == STEPDOWN_OP_REDUCE_MEAN ? terms : 1);
  }
}

// For float32 lines that each lie in one run.
Kernel extreme_kernel(const FunctionKernels& kernels, const AxisSplit& split, bool largest) {
  return [=, extremes = kernels.extremes](Addresses at) {
    parallel_for(split.outer, split.size, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        const Extremes found = extremes(input_of<float>(at) + i * split.size, split.size);
        output_of<float>(at)[i] = largest ? found.largest : found.least;
      }
    });
  };
}

template <class T>
Kernel cumulative_sum_kernel(const AxisSplit& split) {
  return [=](Addresses at) {
    for_each_bundle(split, [&](const Bundle& bundle) {
      const T* x = input_of<T>(at) + bundle.first_input;
      T* y = output_of<T>(at) + bundle.first_input;
      std::array<Total<T>, kBundleLines> sums{};
      for (Size i = 0; i < split.size; ++i) {
        for (Size line = 0; line < bundle.lines; ++line) {
          sums[line] = arithmetic::kAdd(sums[line], Total<T>{x[i * split.inner + line]});
          y[i * split.inner + line] = static_cast<T>(sums[line]);
        }
      }
    });
  };
}

template <class T>
Kernel arg_extreme_kernel(const AxisSplit& split, bool largest) {
  return [=](Addresses at) {
    for_each_bundle(split, [&](const Bundle& bundle) {
      const T* x = input_of<T>(at) + bundle.first_input;
      std::array<Size, kBundleLines> best{};
      for (Size i = 0; i < split.size; ++i) {
        for (Size line = 0; line < bundle.lines; ++line) {
          const T challenger = x[i * split.inner + line];
          const T leader = x[best[line] * split.inner + line];
          if (arithmetic::beats(challenger, leader, largest)) best[line] = i;
        }
      }
      std::copy_n(best.begin(), bundle.lines, output_of<Size>(at) + bundle.first_output);
    });
  };
}

// ---- Partial sums ----
//
// Adding in float64 is slow, and a float32 sum of a few terms is exact enough. So a first step adds
// chunks of rows in float32, and leaves one row for each chunk to add in float64. Short rows are
// laid side by side, to fill the vectors.

constexpr Size kMinRowsForPartialSums = 32;
constexpr Size kTermsPerPartialSum = 64;

// Adds `count` floats into `width` totals, in turn.
void add_in_turn(const float* x, Size count, float* __restrict totals, Size width) {
  std::fill_n(totals, width, 0.0F);
  for (Size done = 0; done < count; done += width) {
    const Size lanes = std::min(width, count - done);
    for (Size k = 0; k < lanes; ++k) totals[k] += x[done + k];
  }
}

void sum_chunk(const float* x, Size rows, Size inner, Size rows_abreast, float* sums) {
  if (rows_abreast == 1) return add_in_turn(x, rows * inner, sums, inner);
  std::array<float, kBundleLines> lanes;
  add_in_turn(x, rows * inner, lanes.data(), rows_abreast * inner);
  for (Size k = 0; k < inner; ++k) {
    float sum = 0;
    for (Size row = 0; row < rows_abreast; ++row) sum += lanes[row * inner + k];
    sums[k] = sum;
  }
}

struct Lines {
  Place place;
  AxisSplit split;
};

Lines add_partial_sums(Compiler& compiler, const Lines& terms) {
  const AxisSplit split = terms.split;
  const Size rows_abreast = std::clamp<Size>(kBundleLines / split.inner, 1, split.size / 4);
  const Size chunk_rows = kTermsPerPartialSum * rows_abreast;
  const Size chunks = ceil_div(split.size, chunk_rows);
  const Place sums = compiler.scratch_floats(split.outer * chunks * split.inner);
  compiler.add_kernel("partial sums", {terms.place, sums}, [=](Addresses at) {
    const Size work_each = std::min(chunk_rows, split.size) * split.inner;
    parallel_for(split.outer * chunks, work_each, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        const Size first_row = i % chunks * chunk_rows;
        const Size rows = std::min(chunk_rows, split.size - first_row);
        const float* x = input_of<float>(at) + (i / chunks * split.size + first_row) * split.inner;
        sum_chunk(x, rows, split.inner, rows_abreast, output_of<float>(at) + i * split.inner);
      }
    });
  });
  return {sums, AxisSplit({split.outer, chunks, split.inner}, 1)};
}

// ---- Layouts ----

struct GroupedAxes {
  strides::Order order;
  Size outer;  // The elements of the axes before the reduced ones.
};

// Brings the reduced axes together, where the first of them lies. Mostly they are already.
GroupedAxes group_reduced_axes(const Layout& layout, const Shape& axes) {
  const auto is_reduced = [&](std::size_t axis) {
    return std::ranges::count(axes, axis) > 0 && layout.shape[axis] > 1;
  };
  GroupedAxes grouped{layout.order(), 1};
  const auto first_reduced = std::ranges::find_if(grouped.order, is_reduced);
  std::stable_partition(first_reduced, grouped.order.end(), is_reduced);
  for (auto axis = grouped.order.begin(); axis != first_reduced; ++axis)
    grouped.outer *= layout.shape[*axis];
  return grouped;
}

// Whether it is the mean of each channel of small images whose channels are last. One thread pools
// a whole image, so a large one is better reduced.
bool suits_pooling(const Node& reduction, const Layout& input) {
  constexpr Size kMaxPooledPixels = 4096;
  const Shape& axes = reduction.attributes.list(STEPDOWN_ATTR_AXES);
  const bool is_mean =
      reduction.op == STEPDOWN_OP_REDUCE_MEAN && reduction.output.type == STEPDOWN_FLOAT32;
  const bool is_over_space = axes.size() + 2 == input.shape.size() && axes[0] == 2;
  const Size pixels = input.count() / reduction.output.count();
  return is_mean && is_over_space && axes.size() <= 2 && pixels <= kMaxPooledPixels &&
         input.is_channels_last() && !input.is_row_major();
}

}  // namespace

View lower_reduction(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const plugin::Value& input = node.inputs[0];
  if (suits_pooling(node, compiler.view(input).layout))
    return add_pooling(compiler, node, PoolKind::kAverage,
                       Window::plain(spatial_sizes(input.shape)));

  const Type type = computed_as(node.output.type);
  const View wide = compiler.converted(compiler.view(input), type);
  const auto [order, outer] =
      group_reduced_axes(wide.layout, node.attributes.list(STEPDOWN_ATTR_AXES));
  const Size terms = input.count() / node.output.count();
  Lines lines{compiler.converted(wide, Layout::ordered(input.shape, order)).place,
              AxisSplit({outer, terms, node.output.count() / outer}, 1)};
  const View result = compiler.allocate(type, Layout::ordered(node.output.shape, order));

  const bool adds = node.op == STEPDOWN_OP_REDUCE_SUM || node.op == STEPDOWN_OP_REDUCE_MEAN;
  const bool compares = node.op == STEPDOWN_OP_REDUCE_MIN || node.op == STEPDOWN_OP_REDUCE_MAX;
  if (type == STEPDOWN_FLOAT32 && adds && terms >= kMinRowsForPartialSums)
    lines = add_partial_sums(compiler, lines);
  if (type == STEPDOWN_FLOAT32 && compares && lines.split.inner == 1) {
    const bool largest = node.op == STEPDOWN_OP_REDUCE_MAX;
    compiler.add_kernel("extreme", {lines.place, result.place},
                        extreme_kernel(compiler.functions(), lines.split, largest));
  } else {
    const auto kernel_for = [&]<class T>(T /*zero*/) {
      return reduction_kernel<T>(node.op, lines.split, terms);
    };
    compiler.add_kernel("reduce", {lines.place, result.place}, visit_computed(type, kernel_for));
  }
  return compiler.converted(result, node.output.type);
}

View lower_scan(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const plugin::Value& input = node.inputs[0];
  const View wide = compiler.converted(compiler.view(input), computed_as(input.type));
  const View x = compiler.converted(wide, Layout::row_major(input.shape));
  const View result =
      compiler.allocate(computed_as(node.output.type), Layout::row_major(node.output.shape));
  const AxisSplit split(input.shape, node.attributes.axis());
  const auto kernel_for = [&]<class T>(T /*zero*/) {
    if (node.op == STEPDOWN_OP_CUMULATIVE_SUM) return cumulative_sum_kernel<T>(split);
    return arg_extreme_kernel<T>(split, node.op == STEPDOWN_OP_ARG_MAX);
  };
  compiler.add_kernel("scan", {x.place, result.place}, visit_computed(x.type, kernel_for));
  return compiler.converted(result, node.output.type);
}

}  // namespace stepdown::cpu
