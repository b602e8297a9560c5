// Weighted sums of pixels, by lists of taps. Resizing, grid sampling and RoiAlign all end here.
#if defined(STEPDOWN_CPU_INTERPOLATION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_INTERPOLATION_INL
#undef STEPDOWN_CPU_INTERPOLATION_INL
#else
#define STEPDOWN_CPU_INTERPOLATION_INL
#endif

#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// The vectors or planes that share one reading of the taps.
inline constexpr Size kInterpolatedAtOnce = 4;

struct SumOfTerms {
  static constexpr float kStart = 0;
  static HWY_INLINE float join(float sum, float weight, float pixel) {
    return sum + weight * pixel;
  }
  static HWY_INLINE Vector join(Vector sum, Vector weight, Vector pixel) {
    return hn::MulAdd(weight, pixel, sum);
  }
};

// Both keep a NaN.
struct LargestTerm {
  static constexpr float kStart = -INFINITY;
  static HWY_INLINE float join(float largest, float weight, float pixel) {
    return arithmetic::kMax(largest, weight * pixel);
  }
  static HWY_INLINE Vector join(Vector largest, Vector weight, Vector pixel) {
    const Vector term = weight * pixel;
    return hn::IfThenElse(hn::Or(term > largest, hn::IsNaN(term)), term, largest);
  }
};

// For some vectors of one point's channels. Each has `lanes` of them, or is full.
template <class Join, Size Vectors>
HWY_INLINE void interpolate_vectors(const Interpolation& how, Range taps, Size channel, Size lanes,
                                    float* y) {
  Vector totals[Vectors];
#pragma GCC unroll 4
  for (Size v = 0; v < Vectors; ++v) totals[v] = splat(taps.size() > 0 ? Join::kStart : 0);
  for (Size tap = taps.begin; tap < taps.end; ++tap) {
    const float* pixel = how.x + how.taps.pixels[tap] * how.channels + channel;
    const Vector weight = splat(how.taps.weights[tap]);
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v)
      totals[v] = Join::join(totals[v], weight, load(pixel + v * kLanes, lanes));
  }
#pragma GCC unroll 4
  for (Size v = 0; v < Vectors; ++v) store(totals[v], y + channel + v * kLanes, lanes);
}

template <class Join>
void interpolate_pixels(const Interpolation& given) {
  const Interpolation how = given;  // A copy, which no store can change.
  constexpr Size kBlock = kInterpolatedAtOnce * kLanes;
  Range taps{0, 0};
  for (Size point = 0; point < how.taps.points; ++point) {
    taps = {taps.end, how.taps.ends[point]};
    float* y = how.y + point * how.channels;
    Size channel = 0;
    for (; channel + kBlock <= how.channels; channel += kBlock)
      interpolate_vectors<Join, kInterpolatedAtOnce>(how, taps, channel, kLanes, y);
    for (; channel < how.channels; channel += kLanes)
      interpolate_vectors<Join, 1>(how, taps, channel, how.channels - channel, y);
  }
}

template <class Join, Size Planes>
void interpolate_some_planes(const Interpolation& given, Size first_plane) {
  const Interpolation how = given;
  const float* x = how.x + first_plane * how.x_stride;
  float* y = how.y + first_plane * how.y_stride;
  Size tap = 0;
  for (Size point = 0; point < how.taps.points; ++point) {
    const Size end = how.taps.ends[point];
    float totals[Planes];
#pragma GCC unroll 4
    for (Size p = 0; p < Planes; ++p) totals[p] = tap < end ? Join::kStart : 0;
    for (; tap < end; ++tap) {
      const float* pixel = x + how.taps.pixels[tap];
      const float weight = how.taps.weights[tap];
#pragma GCC unroll 4
      for (Size p = 0; p < Planes; ++p)
        totals[p] = Join::join(totals[p], weight, pixel[p * how.x_stride]);
    }
#pragma GCC unroll 4
    for (Size p = 0; p < Planes; ++p) y[p * how.y_stride + point] = totals[p];
  }
}

template <class Join>
void interpolate_all_planes(const Interpolation& how) {
  Size plane = 0;
  for (; plane + kInterpolatedAtOnce <= how.channels; plane += kInterpolatedAtOnce)
    interpolate_some_planes<Join, kInterpolatedAtOnce>(how, plane);
  if (how.channels - plane == 3) interpolate_some_planes<Join, 3>(how, plane);
  if (how.channels - plane == 2) interpolate_some_planes<Join, 2>(how, plane);
  if (how.channels - plane == 1) interpolate_some_planes<Join, 1>(how, plane);
}

inline void interpolate_channels_last(const Interpolation& how) {
  if (how.takes_largest) return interpolate_pixels<LargestTerm>(how);
  interpolate_pixels<SumOfTerms>(how);
}

inline void interpolate_planes(const Interpolation& how) {
  if (how.takes_largest) return interpolate_all_planes<LargestTerm>(how);
  interpolate_all_planes<SumOfTerms>(how);
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
