// Picking the same 32-bit elements from many lines. Where the picks for one vector lie close
// together, as they do when an image is enlarged, they take one load and one shuffle.
#if defined(STEPDOWN_CPU_PICKING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_PICKING_INL
#undef STEPDOWN_CPU_PICKING_INL
#else
#define STEPDOWN_CPU_PICKING_INL
#endif

#include <cstring>

#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// For each vector of picks, where its load starts; and for each pick, its lane in that.
struct Shuffles {
  static constexpr Size kScattered = -1;

  HWY_INLINE explicit Shuffles(const Picking& how) {
    for (Size v = 0; v < how.count / kLanes; ++v) {
      const auto [low, high] = std::ranges::minmax(std::span(how.picks + v * kLanes, kLanes));
      const bool lie_together = high - low < kLanes && how.size >= kLanes;
      starts[v] = lie_together ? std::min(low, how.size - kLanes) : kScattered;
      for (Size i = v * kLanes; lie_together && i < (v + 1) * kLanes; ++i)
        lanes[i] = static_cast<std::int32_t>(how.picks[i] - starts[v]);
    }
  }

  std::array<Size, kMaxPicks / kLanes> starts;
  std::array<std::int32_t, kMaxPicks> lanes;
};

// The lines share one reading of the picks.
template <Size Lines>
HWY_INLINE void pick_from_some_lines(const Picking& how, const Shuffles& shuffles,
                                     Size first_line) {
  const float* x = how.x + first_line * how.size;
  float* y = how.y + first_line * how.y_stride;
  for (Size first = 0; first < how.count; first += kLanes) {
    const Size end = std::min(first + kLanes, how.count);
    const Size start =
        end - first == kLanes ? shuffles.starts[first / kLanes] : Shuffles::kScattered;
    if (start != Shuffles::kScattered) {
      const auto shuffle = hn::SetTableIndices(kFloats, &shuffles.lanes[first]);
#pragma GCC unroll 4
      for (Size line = 0; line < Lines; ++line)
        store(hn::TableLookupLanes(load(x + line * how.size + start), shuffle),
              y + line * how.y_stride + first);
      continue;
    }
    for (Size i = first; i < end; ++i) {
      const float* picked = x + how.picks[i];
#pragma GCC unroll 4
      for (Size line = 0; line < Lines; ++line)
        std::memcpy(y + line * how.y_stride + i, picked + line * how.size, sizeof(float));
    }
  }
}

inline void pick_from_lines(const Picking& given) {
  constexpr Size kAtOnce = 4;
  const Picking how = given;  // A copy, which no store can change.
  const Shuffles shuffles(how);
  Size line = 0;
  for (; line + kAtOnce <= how.lines; line += kAtOnce)
    pick_from_some_lines<kAtOnce>(how, shuffles, line);
  for (; line < how.lines; ++line) pick_from_some_lines<1>(how, shuffles, line);
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
