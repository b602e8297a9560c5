// Running sums, and the positions of extremes. A tensor stays in the order in which it lies.

#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/lowering/bundles.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::cpu {
namespace {

template <class T>
void sum_along_run(const T* x, Size size, T* y) {
  Total<T> sum = 0;
  for (Size i = 0; i < size; ++i) {
    sum = arithmetic::kAdd(sum, Total<T>{x[i]});
    y[i] = static_cast<T>(sum);
  }
}

// The compiler turns a block of a fixed size into vector code.
template <Size Count, class T>
void add_to_sums(const T* __restrict x, Total<T>* __restrict sums, T* __restrict y) {
  for (Size i = 0; i < Count; ++i) {
    sums[i] = arithmetic::kAdd(sums[i], Total<T>{x[i]});
    y[i] = static_cast<T>(sums[i]);
  }
}

template <class T>
void sum_along_bundle(const T* x, const plugin::AxisSplit& split, Size lines, T* y) {
  constexpr Size kBlock = 8;
  std::array<Total<T>, kBundleLines> sums;
  std::fill_n(sums.begin(), lines, 0);
  for (Size row = 0, end = split.size * split.inner; row < end; row += split.inner) {
    Size line = 0;
    for (; line + kBlock <= lines; line += kBlock)
      add_to_sums<kBlock>(x + row + line, &sums[line], y + row + line);
    for (; line < lines; ++line) add_to_sums<1>(x + row + line, &sums[line], y + row + line);
  }
}

// The places of both kernels are the input, then the output.
template <class T>
Kernel cumulative_sum_kernel(const plugin::AxisSplit& split) {
  return [=](Addresses at) {
    const auto* x = reinterpret_cast<const T*>(at[0]);
    auto* y = reinterpret_cast<T*>(at[1]);
    if (split.inner == 1) {
      return for_each_run(split, [&](Size line) {
        sum_along_run(x + line * split.size, split.size, y + line * split.size);
      });
    }
    for_each_bundle(split, [&](const Bundle& bundle) {
      sum_along_bundle(x + bundle.first_input, split, bundle.lines, y + bundle.first_input);
    });
  };
}

// The leader changes too often for a branch to be predicted, so only a NaN takes one.
template <bool Largest, class T>
Size position_of_extreme(const T* x, Size size, Size stride) {
  T leader = x[0];
  Size best = 0;
  for (Size i = 0; i < size; ++i) {
    const T challenger = x[i * stride];
    if (arithmetic::is_nan(challenger)) return i;
    const Size wins = (Largest ? challenger > leader : challenger < leader) ? -1 : 0;
    best += (i - best) & wins;
    leader = Largest ? std::max(leader, challenger) : std::min(leader, challenger);
  }
  return best;
}

// Neighbouring lines share their cache lines, so a bundle of them takes a few rows at a time.
template <bool Largest, class T>
void find_extremes_of_bundle(const T* x, const plugin::AxisSplit& split, Size lines, Size* best) {
  constexpr Size kRowsAtOnce = 32;
  std::fill_n(best, lines, 0);
  for (Size row = 0; row < split.size; row += kRowsAtOnce) {
    const Size rows = std::min(kRowsAtOnce, split.size - row);
    for (Size line = 0; line < lines; ++line) {
      const T* column = x + line;
      const Size found =
          row + position_of_extreme<Largest>(column + row * split.inner, rows, split.inner);
      const bool wins =
          arithmetic::beats(column[found * split.inner], column[best[line] * split.inner], Largest);
      best[line] = wins ? found : best[line];
    }
  }
}

template <bool Largest, class T>
Kernel arg_extreme_kernel(const plugin::AxisSplit& split) {
  return [=](Addresses at) {
    const auto* x = reinterpret_cast<const T*>(at[0]);
    auto* y = reinterpret_cast<Size*>(at[1]);
    if (split.inner == 1) {
      return for_each_run(split, [&](Size line) {
        y[line] = position_of_extreme<Largest>(x + line * split.size, split.size, 1);
      });
    }
    for_each_bundle(split, [&](const Bundle& bundle) {
      find_extremes_of_bundle<Largest>(x + bundle.first_input, split, bundle.lines,
                                       y + bundle.first_output);
    });
  };
}

}  // namespace

View lower_scan(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const plugin::Value& input = node.inputs[0];
  const View wide = compiler.converted(compiler.view(input), computed_as(input.type));
  const AxisLines x = lines_along(compiler, wide, node.attributes.axis());
  const View result =
      compiler.allocate(computed_as(node.output.type), x.layout_for(node.output.shape));
  const auto kernel_for = [&]<class T>(T /*zero*/) {
    if (node.op == STEPDOWN_OP_ARG_MAX) return arg_extreme_kernel<true, T>(x.split);
    if (node.op == STEPDOWN_OP_ARG_MIN) return arg_extreme_kernel<false, T>(x.split);
    return cumulative_sum_kernel<T>(x.split);
  };
  compiler.add_kernel("scan", {x.view.place, result.place}, visit_computed(wide.type, kernel_for));
  return compiler.converted(result, node.output.type);
}

}  // namespace stepdown::cpu
