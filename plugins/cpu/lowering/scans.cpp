// Running sums, and the positions of extremes. A tensor stays in the order in which it lies.

#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/lowering/bundles.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::cpu {
namespace {

// Several lines at once, so that no addition waits for the one before it.
template <Size Lines, class T>
void sum_along_runs(const T* x, Size size, T* y) {
  std::array<Total<T>, Lines> sums{};
  for (Size i = 0; i < size; ++i) {
#pragma GCC unroll 4
    for (Size line = 0; line < Lines; ++line) {
      sums[line] = arithmetic::kAdd(sums[line], Total<T>{x[line * size + i]});
      y[line * size + i] = static_cast<T>(sums[line]);
    }
  }
}

template <class T>
void sum_along_each_run(const T* x, Size size, Range lines, T* y) {
  constexpr Size kAtOnce = 4;
  Size line = lines.begin;
  for (; line + kAtOnce <= lines.end; line += kAtOnce)
    sum_along_runs<kAtOnce>(x + line * size, size, y + line * size);
  for (; line < lines.end; ++line) sum_along_runs<1>(x + line * size, size, y + line * size);
}

template <class T>
void sum_along_bundle(const AuxiliaryKernels& kernels, const T* x, const plugin::AxisSplit& split,
                      Size lines, T* y) {
  std::array<Total<T>, kBundleLines> sums;
  std::fill_n(sums.begin(), lines, 0);
  for (Size row = 0, end = split.size * split.inner; row < end; row += split.inner) {
    if constexpr (std::is_same_v<T, float>) {
      kernels.add_to_running_sums(x + row, lines, sums.data(), y + row);
    } else {
      for (Size i = 0; i < lines; ++i) y[row + i] = sums[i] = arithmetic::kAdd(sums[i], x[row + i]);
    }
  }
}

// The places of all these kernels are the input, then the output.
template <class T>
Kernel cumulative_sum_kernel(const AuxiliaryKernels& kernels, const plugin::AxisSplit& split) {
  return [=, &kernels](Addresses at) {
    const auto* x = reinterpret_cast<const T*>(at[0]);
    auto* y = reinterpret_cast<T*>(at[1]);
    if (split.inner == 1) {
      return parallel_for(split.outer, split.size, [&](Size begin, Size end) {
        sum_along_each_run(x, split.size, {begin, end}, y);
      });
    }
    for_each_bundle(split, [&](const Bundle& bundle) {
      sum_along_bundle(kernels, x + bundle.first_input, split, bundle.lines,
                       y + bundle.first_input);
    });
  };
}

template <class T>
Kernel plain_search_kernel(const plugin::AxisSplit& split, bool largest) {
  return [=](Addresses at) {
    for_each_bundle(split, [&](const Bundle& bundle) {
      const T* x = reinterpret_cast<const T*>(at[0]) + bundle.first_input;
      Size* best = reinterpret_cast<Size*>(at[1]) + bundle.first_output;
      std::array<T, kBundleLines> leaders;
      std::copy_n(x, bundle.lines, leaders.begin());
      std::fill_n(best, bundle.lines, 0);
      for (Size i = 1; i < split.size; ++i) {
        const T* row = x + i * split.inner;
        for (Size line = 0, lines = bundle.lines; line < lines; ++line) {
          if (!arithmetic::beats(row[line], leaders[line], largest)) continue;
          leaders[line] = row[line];
          best[line] = i;
        }
      }
    });
  };
}

// For lines that fill no vector. The leader changes too often for a branch to be predicted, so only
// a NaN takes one.
template <bool Largest, class T>
Size position_in_short_line(const T* x, Size size) {
  T leader = x[0];
  Size best = 0;
  for (Size i = 0; i < size; ++i) {
    if (arithmetic::is_nan(x[i])) return i;
    const Size wins = (Largest ? x[i] > leader : x[i] < leader) ? -1 : 0;
    best += (i - best) & wins;
    leader = Largest ? std::max(leader, x[i]) : std::min(leader, x[i]);
  }
  return best;
}

template <class T>
void search_short_lines(const T* x, Size size, Range lines, bool largest, Size* y) {
  for (Size line = lines.begin; line < lines.end; ++line) {
    y[line] = largest ? position_in_short_line<true>(x + line * size, size)
                      : position_in_short_line<false>(x + line * size, size);
  }
}

// Folds some lines, and then looks for their extremes while they are still in the cache.
template <class T>
Kernel vector_search_kernel(const AxisKernels<T>& kernels, const plugin::AxisSplit& split,
                            bool largest) {
  const FoldKernels<T> fold = kernels.of(largest ? Fold::kMax : Fold::kMin);
  const auto of_runs = [=](const T* x, Size* y, Size begin, Size end) {
    constexpr Size kShortLine = 8;
    if (split.size < kShortLine) return search_short_lines(x, split.size, {begin, end}, largest, y);
    constexpr Size kCachedElements = 4096;
    const Size lines_at_once = std::clamp<Size>(kCachedElements / split.size, 1, kBundleLines);
    std::array<T, kBundleLines> extremes;
    for (Size line = begin; line < end; line += lines_at_once) {
      const Size lines = std::min(lines_at_once, end - line);
      fold.fold_lines(x + line * split.size, split.size, lines, extremes.data());
      kernels.find_in_lines(x + line * split.size, split.size, lines, extremes.data(), y + line);
    }
  };
  const auto of_bundle = [=](const T* x, Size* y, Size lines) {
    std::array<T, kBundleLines> extremes;
    fold_bundle(fold, x, split, lines, extremes.data());
    kernels.find_in_columns({x, split.inner, 1}, split.size, lines, extremes.data(), y);
  };
  return [=](Addresses at) {
    const auto* x = reinterpret_cast<const T*>(at[0]);
    auto* y = reinterpret_cast<Size*>(at[1]);
    if (split.inner == 1)
      return parallel_for(split.outer, split.size,
                          [&](Size begin, Size end) { of_runs(x, y, begin, end); });
    for_each_bundle(split, [&](const Bundle& bundle) {
      of_bundle(x + bundle.first_input, y + bundle.first_output, bundle.lines);
    });
  };
}

Kernel search_kernel(const AuxiliaryKernels& kernels, Type type, const plugin::AxisSplit& split,
                     bool largest) {
  if (type == STEPDOWN_INT32) return vector_search_kernel(kernels.along_int32, split, largest);
  if (type == STEPDOWN_FLOAT64) return vector_search_kernel(kernels.along_float64, split, largest);
  if (type == STEPDOWN_FLOAT32 && split.size <= INT32_MAX)
    return vector_search_kernel(kernels.along_float32, split, largest);
  return visit_computed(
      type, [&]<class T>(T /*zero*/) { return plain_search_kernel<T>(split, largest); });
}

}  // namespace

View lower_scan(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const plugin::Value& input = node.inputs[0];
  const std::size_t axis = node.attributes.axis();
  const bool searches = node.op != STEPDOWN_OP_CUMULATIVE_SUM;
  const bool stays_int32 =
      searches && input.type == STEPDOWN_INT32 && input.shape[axis] <= INT32_MAX;
  const Type type = stays_int32 ? input.type : computed_as(input.type);
  const AxisLines x = lines_along(compiler, compiler.converted(compiler.view(input), type), axis);
  const View result =
      compiler.allocate(computed_as(node.output.type), x.layout_for(node.output.shape));

  const AuxiliaryKernels& kernels = auxiliary_kernels(compiler.kernels());
  const auto sum_kernel = [&]<class T>(T /*zero*/) {
    return cumulative_sum_kernel<T>(kernels, x.split);
  };
  compiler.add_kernel("scan", {x.view.place, result.place},
                      searches
                          ? search_kernel(kernels, type, x.split, node.op == STEPDOWN_OP_ARG_MAX)
                          : visit_computed(type, sum_kernel));
  return compiler.converted(result, node.output.type);
}

}  // namespace stepdown::cpu
