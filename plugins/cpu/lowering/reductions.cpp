// Reductions. Axes that lie next to each other are reduced in one pass, and a line is the elements
// that give one of its results.

#include <algorithm>

#include "common/axes.hpp"
#include "common/strides.hpp"
#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/lowering/bundles.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

using plugin::AxisSplit;
using plugin::Node;

// ---- Kernels. The places of each are its input, then its output. ----

template <class T>
const T* input_of(Addresses at) {
  return reinterpret_cast<const T*>(at[0]);
}
template <class T>
T* output_of(Addresses at) {
  return reinterpret_cast<T*>(at[1]);
}

// Several totals at once, so that none waits for the one before it.
template <class T, class Function>
Total<T> fold_run(const T* x, Size size, Function function) {
  constexpr Size kTotals = 4;
  Total<T> total = x[0];
  Size done = 1;
  if (size > 2 * kTotals) {
    std::array<Total<T>, kTotals> totals;
    std::copy_n(x + done, kTotals, totals.begin());
    for (done += kTotals; done + kTotals <= size; done += kTotals) {
      for (Size i = 0; i < kTotals; ++i) totals[i] = function(totals[i], Total<T>{x[done + i]});
    }
    for (const Total<T> each : totals) total = function(total, each);
  }
  for (; done < size; ++done) total = function(total, Total<T>{x[done]});
  return total;
}

template <class T, class Function>
Kernel fold_kernel(const AxisSplit& split, Function function, Size divisor = 1) {
  return [=](Addresses at) {
    if (split.inner == 1) {
      return for_each_run(split, [&](Size line) {
        const Total<T> total = fold_run(input_of<T>(at) + line * split.size, split.size, function);
        output_of<T>(at)[line] =
            static_cast<T>(divisor == 1 ? total : total / static_cast<Total<T>>(divisor));
      });
    }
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

template <class T>
Kernel reduction_kernel(plugin::Op op, const AxisSplit& split, Size divisor) {
  switch (op) {
    case STEPDOWN_OP_REDUCE_PRODUCT: return fold_kernel<T>(split, arithmetic::kMul);
    case STEPDOWN_OP_REDUCE_MIN: return fold_kernel<T>(split, arithmetic::kMin);
    case STEPDOWN_OP_REDUCE_MAX: return fold_kernel<T>(split, arithmetic::kMax);
    default: return fold_kernel<T>(split, arithmetic::kAdd, divisor);
  }
}

template <class T>
void fold_bundle(const FoldKernels<T>& kernels, const T* x, const AxisSplit& split, Size lines,
                 T* y) {
  // A CPU fetches ahead in only so many places at once.
  constexpr Size kRowsAtOnce = 8;
  Size row = 1;
  do {
    const Size count = std::min(kRowsAtOnce, split.size - row);
    kernels.fold_rows({.first = row == 1 ? x : y,
                       .others = count > 0 ? x + row * split.inner : x,
                       .other_count = count,
                       .stride = split.inner,
                       .columns = lines},
                      y);
    row += count;
  } while (row < split.size);
}

template <class T>
Kernel vector_kernel(const FoldKernels<T>& kernels, const AxisSplit& split, Size divisor) {
  return [=](Addresses at) {
    const T* x = input_of<T>(at);
    T* y = output_of<T>(at);
    const auto divide = [divisor](T* sums, Size count) {
      for (Size i = 0; i < count && divisor != 1; ++i) sums[i] /= static_cast<T>(divisor);
    };
    if (split.inner == 1) {
      return parallel_for(split.outer, split.size, [&](Size begin, Size end) {
        kernels.fold_lines(x + begin * split.size, split.size, end - begin, y + begin);
        divide(y + begin, end - begin);
      });
    }
    for_each_bundle(split, [&](const Bundle& bundle) {
      fold_bundle(kernels, x + bundle.first_input, split, bundle.lines, y + bundle.first_output);
      divide(y + bundle.first_output, bundle.lines);
    });
  };
}

// Null for a reduction that the vector kernels don't have.
Kernel vector_kernel_for(const AuxiliaryKernels& kernels, plugin::Op op, Type type,
                         const AxisSplit& split, Size divisor) {
  if (op == STEPDOWN_OP_REDUCE_PRODUCT) return nullptr;
  Fold fold = Fold::kSum;
  if (op == STEPDOWN_OP_REDUCE_MIN) fold = Fold::kMin;
  if (op == STEPDOWN_OP_REDUCE_MAX) fold = Fold::kMax;
  const auto index = static_cast<std::size_t>(fold);
  switch (type) {
    case STEPDOWN_FLOAT32: return vector_kernel(kernels.fold_float32[index], split, divisor);
    case STEPDOWN_FLOAT64: return vector_kernel(kernels.fold_float64[index], split, divisor);
    case STEPDOWN_INT32: return vector_kernel(kernels.fold_int32[index], split, divisor);
    default: return nullptr;
  }
}

// ---- Partial sums ----
//
// Adding in float64 is slow, and a float32 sum of a few terms is exact enough. So a first step adds
// chunks of rows in float32, and leaves one row for each chunk to add in float64. Short rows are
// laid side by side, to fill the vectors.

constexpr Size kTermsPerPartialSum = 64;
constexpr Size kPartialSumsAbreast = 64;

// A line that lies in one run is spread over the lanes of several vectors.
bool needs_partial_sums(const AxisSplit& split) {
  constexpr Size kMinLanes = 16;
  return split.size > kTermsPerPartialSum * (split.inner == 1 ? kMinLanes : 1);
}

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
  std::array<float, kPartialSumsAbreast> lanes;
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
  const Size rows_abreast = std::clamp<Size>(kPartialSumsAbreast / split.inner, 1, split.size / 4);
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

// The passes over a dense tensor, from the first, each as a view of what the one before it left.
// Mostly the reduced axes lie together, and there is one.
std::vector<AxisSplit> passes_over(const Layout& layout, const Shape& axes) {
  Shape runs{
      1};  // The sizes of runs of axes that are kept and reduced in turn, from the outermost.
  for (const std::size_t axis : layout.order()) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    const bool last_is_reduced = runs.size() % 2 == 0;
    if (layout.shape[axis] > 1 && is_reduced != last_is_reduced) runs.push_back(1);
    runs.back() *= layout.shape[axis];
  }
  if (runs.size() == 1) runs.push_back(1);
  std::vector<AxisSplit> passes;
  for (std::size_t run = 1; run < runs.size(); run += 2) {
    passes.emplace_back(runs, run);
    runs[run] = 1;
  }
  return passes;
}

// ---- One pass ----

// Returns where its results lie.
Place add_pass(Compiler& compiler, plugin::Op op, Type type, Lines lines, Size divisor) {
  const Size results = lines.split.outer * lines.split.inner;
  const Place place = compiler.scratch(results * type_info(type).bytes);
  const bool adds = op == STEPDOWN_OP_REDUCE_SUM || op == STEPDOWN_OP_REDUCE_MEAN;
  Kernel kernel;
  if (type == STEPDOWN_FLOAT32 && adds && needs_partial_sums(lines.split)) {
    lines = add_partial_sums(compiler, lines);
  } else {
    kernel =
        vector_kernel_for(auxiliary_kernels(compiler.kernels()), op, type, lines.split, divisor);
  }
  if (!kernel) {
    kernel = visit_computed(
        type, [&]<class T>(T /*zero*/) { return reduction_kernel<T>(op, lines.split, divisor); });
  }
  compiler.add_kernel("reduce", {lines.place, place}, std::move(kernel));
  return place;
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

  const bool has_int32_kernel =
      input.type == STEPDOWN_INT32 && node.op != STEPDOWN_OP_REDUCE_PRODUCT;
  const Type type = has_int32_kernel ? input.type : computed_as(input.type);
  const View wide = compiler.converted(compiler.view(input), type);
  const strides::Order order = wide.layout.order();
  const View x = compiler.converted(wide, Layout::ordered(input.shape, order));

  Place place = x.place;
  for (const AxisSplit& pass : passes_over(x.layout, node.attributes.list(STEPDOWN_ATTR_AXES))) {
    const Size divisor = node.op == STEPDOWN_OP_REDUCE_MEAN ? pass.size : 1;
    place = add_pass(compiler, node.op, type, {place, pass}, divisor);
  }
  const View result{place, type, Layout::ordered(node.output.shape, order)};
  return compiler.converted(result, node.output.type);
}

}  // namespace stepdown::cpu
