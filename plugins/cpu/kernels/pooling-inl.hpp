// Pooling and its gradient. Each lane is a channel. The window is cut to the image beforehand, so
// padding is neither stored nor tested for.
#if defined(STEPDOWN_CPU_POOLING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_POOLING_INL
#undef STEPDOWN_CPU_POOLING_INL
#else
#define STEPDOWN_CPU_POOLING_INL
#endif

#include <algorithm>

#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// Along one axis, the positions under a window that lie inside the image. They are a dilation
// apart.
HWY_INLINE Range taps_inside(Size start, Size extent, Size dilation, Size image_size) {
  Range taps{start, std::min(start + extent, image_size)};
  while (taps.begin < 0) taps.begin += dilation;
  return taps;
}

HWY_INLINE Range taps_in_y(const PoolRow& row) {
  const Window2d& window = row.window;
  const Size start = row.out_row * window.stride_y - window.pad_top;
  return taps_inside(start, window.extent_y(), window.dilation_y, row.height);
}

HWY_INLINE Range taps_in_x(const PoolRow& row, Size pixel) {
  const Window2d& window = row.window;
  const Size start = pixel * window.stride_x - window.pad_left;
  return taps_inside(start, window.extent_x(), window.dilation_x, row.width);
}

// Calls body(offset) for the first channel of each pixel under a window.
template <class Body>
HWY_INLINE void for_each_tap(const PoolRow& row, Range ys, Range xs, const Body& body) {
  for (Size y = ys.begin; y < ys.end; y += row.window.dilation_y) {
    for (Size x = xs.begin; x < xs.end; x += row.window.dilation_x)
      body((y * row.width + x) * row.channels);
  }
}

// These two are for `lanes` channels, from the one at `image` on.

// Max can lose a NaN, so those are tracked apart.
HWY_INLINE Vector window_maximum(const PoolRow& row, Range ys, Range xs, const float* image,
                                 Size lanes) {
  Vector largest = splat(-INFINITY);
  auto no_nan = first_lanes(kLanes);
  for_each_tap(row, ys, xs, [&](Size at) HWY_ATTR {
    const Vector value = load(image + at, lanes);
    largest = hn::Max(largest, value);
    no_nan = hn::And(no_nan, hn::Eq(value, value));
  });
  return hn::IfThenElse(no_nan, largest, splat(NAN));
}

HWY_INLINE Vector window_average(const PoolRow& row, Range ys, Range xs, const float* image,
                                 Size lanes) {
  LongSum sum;
  Size taps = 0;
  for_each_tap(row, ys, xs, [&](Size at) HWY_ATTR {
    sum.add(load(image + at, lanes));
    ++taps;
  });
  if (row.kind == PoolKind::kAverageWithPads) taps = row.window.height * row.window.width;
  return sum.of_each_lane() / splat(static_cast<float>(taps));
}

inline void pool(const PoolRow& given) {
  const PoolRow row = given;  // A copy, which no store can change.
  const Range ys = taps_in_y(row);
  for (Size pixel = 0; pixel < row.pixels; ++pixel) {
    const Range xs = taps_in_x(row, pixel);
    for (Size channel = 0; channel < row.channels; channel += kLanes) {
      const Size left = row.channels - channel;
      const float* image = row.image + channel;
      const Vector result = row.kind == PoolKind::kMax ? window_maximum(row, ys, xs, image, left)
                                                       : window_average(row, ys, xs, image, left);
      store(result, row.out + pixel * row.channels + channel, left);
    }
  }
}

// Finds each window's maximum again. The first tap that equals it takes the gradient, and leaves a
// zero in that lane for any later one.
inline void unpool(const PoolRow& given, float* sums) {
  const PoolRow row = given;
  const Range ys = taps_in_y(row);
  for (Size pixel = 0; pixel < row.pixels; ++pixel) {
    const Range xs = taps_in_x(row, pixel);
    for (Size channel = 0; channel < row.channels; channel += kLanes) {
      const Size left = row.channels - channel;
      const Vector largest = window_maximum(row, ys, xs, row.image + channel, left);
      Vector gradient = load(row.out + pixel * row.channels + channel, left);
      for_each_tap(row, ys, xs, [&](Size first_channel) HWY_ATTR {
        const Size at = first_channel + channel;
        const auto wins = hn::Eq(load(row.image + at, left), largest);
        store(load(sums + at, left) + hn::IfThenElseZero(wins, gradient), sums + at, left);
        gradient = hn::IfThenZeroElse(wins, gradient);
      });
    }
  }
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
