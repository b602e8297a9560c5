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

inline void pick_from_lines(const Picking& given) {
  const Picking how = given;  // A copy, which no store can change.
  constexpr Size kScattered = -1;
  const Size vectors = how.count / kLanes;

  // For each vector, where its load starts; and for each pick, its lane in that.
  std::array<Size, kMaxPicks / kLanes> starts;
  std::array<std::int32_t, kMaxPicks> lanes;
  for (Size v = 0; v < vectors; ++v) {
    const auto [low, high] = std::ranges::minmax(std::span(how.picks + v * kLanes, kLanes));
    const bool lie_together = high - low < kLanes && how.size >= kLanes;
    starts[v] = lie_together ? std::min(low, how.size - kLanes) : kScattered;
    for (Size i = v * kLanes; lie_together && i < (v + 1) * kLanes; ++i)
      lanes[i] = static_cast<std::int32_t>(how.picks[i] - starts[v]);
  }

  for (Size line = 0; line < how.lines; ++line) {
    const float* x = how.x + line * how.size;
    float* y = how.y + line * how.y_stride;
    const auto pick = [&](Size i) { std::memcpy(y + i, x + how.picks[i], sizeof(float)); };
    for (Size v = 0; v < vectors; ++v) {
      if (starts[v] != kScattered) {
        const auto shuffle = hn::SetTableIndices(kFloats, &lanes[v * kLanes]);
        store(hn::TableLookupLanes(load(x + starts[v]), shuffle), y + v * kLanes);
        continue;
      }
#pragma GCC unroll 16
      for (Size lane = 0; lane < kLanes; ++lane) pick(v * kLanes + lane);
    }
    for (Size i = vectors * kLanes; i < how.count; ++i) pick(i);
  }
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
