// The input and output transforms of Winograd's convolution along a line, at the points 0, 1, -1,
// 2, -2, 1/2, -1/2 and infinity. lowering/line_winograd.cpp has the method. Each lane is a channel.
#if defined(STEPDOWN_CPU_LINE_WINOGRAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_LINE_WINOGRAD_INL
#undef STEPDOWN_CPU_LINE_WINOGRAD_INL
#else
#define STEPDOWN_CPU_LINE_WINOGRAD_INL
#endif

#include "plugins/cpu/kernels/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// Let M be the polynomial whose roots are the finite points. The value for a point p weighs the
// pixels by the coefficients of M(x) / (x - p), and that for infinity by those of M. The points p
// and -p share their even and odd terms.
HWY_INLINE void transform_eight_pixels(const Vector (&d)[kLinePoints], Vector (&t)[kLinePoints]) {
  const Vector even_1 = hn::NegMulAdd(splat(4.25F), d[4], d[2] + d[6]);
  const Vector odd_1 = hn::NegMulAdd(splat(4.25F), d[3], d[1] + d[5]);
  const Vector even_2 = hn::MulAdd(splat(0.25F), d[2], hn::NegMulAdd(splat(1.25F), d[4], d[6]));
  const Vector odd_2 = hn::MulAdd(splat(0.25F), d[1], hn::NegMulAdd(splat(1.25F), d[3], d[5]));
  const Vector even_half = hn::MulAdd(splat(4), d[2], hn::NegMulAdd(splat(5), d[4], d[6]));
  const Vector odd_half = hn::MulAdd(splat(4), d[1], hn::NegMulAdd(splat(5), d[3], d[5]));
  t[0] = hn::MulAdd(splat(5.25F), d[2] - d[4], d[6] - d[0]);
  t[1] = even_1 + odd_1;
  t[2] = even_1 - odd_1;
  t[3] = hn::MulAdd(splat(2), odd_2, even_2);
  t[4] = hn::NegMulAdd(splat(2), odd_2, even_2);
  t[5] = hn::MulAdd(splat(0.5F), odd_half, even_half);
  t[6] = hn::NegMulAdd(splat(0.5F), odd_half, even_half);
  t[7] = hn::MulAdd(splat(5.25F), d[3] - d[5], d[7] - d[1]);
}

inline void line_to_points(const LineTile& given, const float* line) {
  const LineTile tile = given;                     // A copy, which no store can change.
  std::array<const float*, kLinePoints> pixels{};  // Null in the padding.
  for (Size i = 0; i < kLinePoints; ++i) {
    const Size x = tile.first_pixel + i * tile.dilation;
    if (line != nullptr && x >= 0 && x < tile.width) pixels[i] = line + x * tile.channels;
  }
  for (Size channel = 0; channel < tile.channels; channel += kLanes) {
    const Size left = tile.channels - channel;
    Vector values[kLinePoints];
#pragma GCC unroll 8
    for (Size i = 0; i < kLinePoints; ++i)
      values[i] = pixels[i] != nullptr ? load(pixels[i] + channel, left) : splat(0);
    Vector points[kLinePoints];
    transform_eight_pixels(values, points);
#pragma GCC unroll 8
    for (Size i = 0; i < kLinePoints; ++i)
      store(points[i], tile.points + i * tile.point_stride + channel, left);
  }
}

// Pixel i is the sum of the value at each point times that point to the power i. Infinity counts
// only for the last pixel.
inline void points_to_line(const LineTile& given, Size size, float* line, const float* bias,
                           const float* residual, const Activation& activation) {
  constexpr Size kMaxSize = kLinePoints - 2;
  const LineTile tile = given;
  const Epilogue epilogue(activation);
  // A tile at the line's end is cut short.
  const Size pixels = std::min(size, ceil_div(tile.width - tile.first_pixel, tile.dilation));
  const auto offset_of = [&](Size i) {
    return (tile.first_pixel + i * tile.dilation) * tile.channels;
  };
  for (Size channel = 0; channel < tile.channels; channel += kLanes) {
    const Size left = tile.channels - channel;
    Vector m[kLinePoints];
#pragma GCC unroll 8
    for (Size i = 0; i < kLinePoints; ++i)
      m[i] = load(tile.points + i * tile.point_stride + channel, left);
    const Vector even[]{m[1] + m[2], m[3] + m[4], m[5] + m[6]};
    const Vector odd[]{m[1] - m[2], m[3] - m[4], m[5] - m[6]};
    const Vector shift = bias != nullptr ? load(bias + channel, left) : splat(0);
#pragma GCC unroll 8
    for (Size i = 0; i < kMaxSize; ++i) {
      if (i >= pixels) break;
      const Vector* pairs = i % 2 == 0 ? even : odd;
      const auto power = static_cast<float>(1 << i);
      Vector sum = hn::MulAdd(splat(power), pairs[1], pairs[0]);
      sum = hn::MulAdd(splat(1 / power), pairs[2], sum);
      if (i == 0) sum += m[0];
      if (i == size - 1) sum += m[kLinePoints - 1];
      sum += shift;
      if (residual != nullptr) sum += load(residual + offset_of(i) + channel, left);
      store(clamp(sum, epilogue.low, epilogue.high), line + offset_of(i) + channel, left);
    }
  }
  if (!epilogue.needs_second_pass) return;
  for (Size i = 0; i < pixels; ++i)
    activate(activation, line + offset_of(i), line + offset_of(i), tile.channels);
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
