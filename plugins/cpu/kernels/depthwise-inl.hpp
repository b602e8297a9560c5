// Depthwise convolution. Each lane is a channel, so the kernel is the scalar algorithm on vectors.
// It keeps the sums of several neighbouring pixels in registers, and each weight that it loads
// serves them all.
#if defined(STEPDOWN_CPU_DEPTHWISE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_DEPTHWISE_INL
#undef STEPDOWN_CPU_DEPTHWISE_INL
#else
#define STEPDOWN_CPU_DEPTHWISE_INL
#endif

#include "plugins/cpu/kernels/activations-inl.hpp"
#include "plugins/cpu/kernels/tuning.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// A Width of 0 stands for any window. With a known Width and Stride, the compiler sees that
// neighbouring pixels load the same inputs, and loads them once.
template <Size Width, Size Stride>
void depthwise_as(const DepthwiseRow& given) {
  const DepthwiseRow row = given;  // A copy, which no store can change.
  const Size width = Width != 0 ? Width : row.window.width;
  const Size stride = Width != 0 ? Stride : row.window.stride_x;
  const Size dilation = Width != 0 ? 1 : row.window.dilation_x;
  const Epilogue epilogue(row.activation);
  for (Size pixel = 0; pixel < row.pixels; pixel += kDepthwisePixels) {
    for (Size channel = 0; channel < row.channels; channel += kLanes) {
      const Size left = row.channels - channel;
      const Vector bias = row.bias != nullptr ? load(row.bias + channel, left) : splat(0);
      Vector sums[kDepthwisePixels];
#pragma GCC unroll 8
      for (Vector& sum : sums) sum = bias;

      const float* weights = row.weights + channel;
      const float* in = row.in + pixel * stride * row.in_pixel_stride + channel;
      for (Size y = 0; y < row.window.height; ++y) {
#pragma GCC unroll 7
        for (Size x = 0; x < width; ++x) {
#pragma GCC unroll 8
          for (Size i = 0; i < kDepthwisePixels; ++i) {
            const Vector input = load(in + (i * stride + x * dilation) * row.in_pixel_stride);
            sums[i] = hn::MulAdd(input, load(weights), sums[i]);
          }
          weights += row.in_pixel_stride;
        }
        in += row.window.dilation_y * row.in_row_stride;
      }

#pragma GCC unroll 8
      for (Size i = 0; i < kDepthwisePixels; ++i) {
        if (pixel + i >= row.pixels) continue;
        float* out = row.out + (pixel + i) * row.out_pixel_stride + channel;
        store(clamp(sums[i], epilogue.low, epilogue.high), out, left);
      }
    }
  }
  if (!epilogue.needs_second_pass) return;
  constexpr Size kAtOnce = 16;
  for (Size pixel = 0; pixel < row.pixels; pixel += kAtOnce) {
    const Size count = std::min(kAtOnce, row.pixels - pixel);
    std::array<float*, kAtOnce> pixels;
    for (Size i = 0; i < count; ++i) pixels[i] = row.out + (pixel + i) * row.out_pixel_stride;
    activate_rows<kAtOnce * kMaxPanelWidth>(row.activation, pixels.data(), count, 0, row.channels);
  }
}

inline void depthwise(const DepthwiseRow& row) {
  const Size width = row.window.width;
  const Size stride = row.window.stride_x;
  if (row.window.dilation_x == 1) {
    if (width == 3 && stride == 1) return depthwise_as<3, 1>(row);
    if (width == 3 && stride == 2) return depthwise_as<3, 2>(row);
    if (width == 5 && stride == 1) return depthwise_as<5, 1>(row);
    if (width == 7 && stride == 1) return depthwise_as<7, 1>(row);
  }
  depthwise_as<0, 0>(row);
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
