#include "plugins/cpu/lowering/padding.hpp"

#include <algorithm>

#include "plugins/cpu/lowering/window.hpp"

namespace stepdown::cpu {
namespace {

// Copies what fits of `x` into `result`, and returns the rest of that: for each axis, the slabs
// before and after the copy, less what the slabs of the axes outside it have.
std::vector<View> copy_inside(Compiler& compiler, const View& x, const Shape& before,
                              const View& result) {
  const std::size_t rank = before.size();
  Shape cut(rank, 0);
  Shape starts(rank, 0);
  Shape sizes = result.shape();
  std::vector<View> border;
  for (const std::size_t axis : result.layout.order()) {
    const Size size = result.shape()[axis];
    const Size begin = std::clamp<Size>(before[axis], 0, size);
    const Size end = std::clamp<Size>(before[axis] + x.shape()[axis], begin, size);
    for (const Range slab : {Range{0, begin}, Range{end, size}}) {
      starts[axis] = slab.begin;
      sizes[axis] = slab.size();
      if (element_count(sizes) > 0) border.push_back(result.part(starts, sizes));
    }
    starts[axis] = begin;
    sizes[axis] = end - begin;
    cut[axis] = begin - before[axis];
  }
  if (element_count(sizes) > 0)
    compiler.copy(x.part(cut, sizes), result.part(starts, sizes), "pad");
  return border;
}

bool needs_no_border(const View& x, const Shape& before, const Layout& layout) {
  return x.shape() == layout.shape && std::ranges::count(before, 0) == std::ssize(before);
}

void zero_row(const Row& row) {
  for (Size i = 0; i < row.count; ++i) row.as<float>(0)[i * row.step[0]] = 0;
}

}  // namespace

View padded(Compiler& compiler, const View& x, const Shape& before, const Layout& layout,
            const View& filling) {
  if (needs_no_border(x, before, layout)) return compiler.converted(x, layout);
  View result = compiler.allocate(x.type, layout);
  for (const View& slab : copy_inside(compiler, x, before, result))
    compiler.copy(filling.broadcast(slab.shape()), slab, "border");
  return result;
}

View padded_with_zeros(Compiler& compiler, const View& x, const Shape& before,
                       const Layout& layout) {
  if (needs_no_border(x, before, layout)) return compiler.converted(x, layout);
  View result = compiler.allocate(STEPDOWN_FLOAT32, layout);
  for (const View& slab : copy_inside(compiler, x, before, result))
    compiler.add_loop("border", zero_row, std::array{slab});
  return result;
}

std::optional<Reason> refuse_large_padding(const plugin::Node& convolution) {
  constexpr Size kMaxPadding = 256;
  const Window window = Window::of(convolution);
  const Size padding =
      std::max(std::ranges::max(window.pads_before), std::ranges::max(window.pads_after));
  if (padding <= kMaxPadding) return std::nullopt;
  return plugin::unsupported("padding of " + std::to_string(padding),
                             "at most " + std::to_string(kMaxPadding));
}

}  // namespace stepdown::cpu
