// Walking along an axis. A tensor is seen as [outer, size, inner] around it, and a line is the
// `size` elements at one position of the other two.
#pragma once

#include <algorithm>

#include "common/axes.hpp"
#include "plugins/cpu/compiler/program.hpp"

namespace stepdown::cpu {

// Long sums of floats would drift.
template <class T>
using Total = std::conditional_t<std::is_same_v<T, float>, double, T>;

// Neighbouring lines are walked together, so that memory is read in order.
inline constexpr Size kBundleLines = 512;

struct Bundle {
  Size first_input;
  Size first_output;  // If each line gives one result.
  Size lines;
};

template <class Body>
void for_each_bundle(const plugin::AxisSplit& split, const Body& body) {
  // Narrower ones if there are few, so that threads can share them.
  constexpr Size kFewBundles = 16;
  constexpr Size kNarrowBundleLines = 64;
  const bool is_narrow = split.outer * split.inner < kFewBundles * kBundleLines;
  const Size width = is_narrow && split.size > kBundleLines ? kNarrowBundleLines : kBundleLines;
  const Size bundles = ceil_div(split.inner, width);
  const Size work_each = split.size * std::min(split.inner, width);
  parallel_for(split.outer * bundles, work_each, [&](Size begin, Size end) {
    for (Size i = begin; i < end; ++i) {
      const Size outer = i / bundles;
      const Size inner = i % bundles * width;
      body(Bundle{.first_input = outer * split.size * split.inner + inner,
                  .first_output = outer * split.inner + inner,
                  .lines = std::min(width, split.inner - inner)});
    }
  });
}

// For lines that each lie in one run: calls body(line).
template <class Body>
void for_each_run(const plugin::AxisSplit& split, const Body& body) {
  parallel_for(split.outer, split.size, [&](Size begin, Size end) {
    for (Size line = begin; line < end; ++line) body(line);
  });
}

}  // namespace stepdown::cpu
