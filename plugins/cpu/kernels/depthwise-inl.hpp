// Depthwise convolution. Each lane is a channel, so the kernel is the scalar algorithm on vectors.
// It keeps the sums of several neighbouring pixels in registers, and each weight that it loads
// serves them all.
#if defined(STEPDOWN_CPU_DEPTHWISE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_DEPTHWISE_INL
#undef STEPDOWN_CPU_DEPTHWISE_INL
#else
#define STEPDOWN_CPU_DEPTHWISE_INL
#endif

#include "plugins/cpu/kernels/products-inl.hpp"
#include "plugins/cpu/kernels/tuning.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// The sizes that a kernel is compiled for. With them, the compiler sees that neighbouring pixels
// load the same inputs, loads them once, and needs no register for their addresses.
template <Size Width, Size Stride>
struct KnownWindow {
  explicit KnownWindow(const DepthwiseRow& /*row*/) {}
  static constexpr Size width = Width;
  static constexpr Size stride = Stride;
  static constexpr Size dilation = 1;
  static constexpr Size pixel_stride = kMaxVectors * kLanes;
};

struct AnyWindow {
  explicit AnyWindow(const DepthwiseRow& row)
      : width(row.window.width),
        stride(row.window.stride_x),
        dilation(row.window.dilation_x),
        pixel_stride(row.in_pixel_stride) {}
  Size width;
  Size stride;
  Size dilation;
  Size pixel_stride;
};

// For a panel that is narrower than the widest.
template <Size Width, Size Stride>
struct KnownWindowOfFewChannels {
  explicit KnownWindowOfFewChannels(const DepthwiseRow& row) : pixel_stride(row.in_pixel_stride) {}
  static constexpr Size width = Width;
  static constexpr Size stride = Stride;
  static constexpr Size dilation = 1;
  Size pixel_stride;
};

// One vector of channels, for all the pixels of the row.
template <class Window>
void depthwise_as(const DepthwiseRow& given, Size channel) {
  const DepthwiseRow row = given;  // A copy, which no store can change.
  const Window window(row);
  const Epilogue epilogue(row.activation);
  const Size lanes = row.channels - channel;
  const Vector bias = row.bias != nullptr ? load(row.bias + channel, lanes) : splat(0);
  for (Size pixel = 0; pixel < row.pixels; pixel += kDepthwisePixels) {
    Vector sums[kDepthwisePixels];
#pragma GCC unroll 8
    for (Vector& sum : sums) sum = bias;

    const float* weights = row.weights + channel;
    const float* in = row.in + pixel * window.stride * window.pixel_stride + channel;
    for (Size y = 0; y < row.window.height; ++y) {
#pragma GCC unroll 7
      for (Size x = 0; x < window.width; ++x) {
#pragma GCC unroll 8
        for (Size i = 0; i < kDepthwisePixels; ++i) {
          const Size tap = i * window.stride + x * window.dilation;
          sums[i] = hn::MulAdd(load(in + tap * window.pixel_stride), load(weights), sums[i]);
        }
        weights += window.pixel_stride;
      }
      in += row.window.dilation_y * row.in_row_stride;
    }

    if (row.activation.kind == Activation::kHardSwish) {
#pragma GCC unroll 8
      for (Vector& sum : sums) sum = scaled_hard_swish(sum, row.activation);
    } else {
#pragma GCC unroll 8
      for (Vector& sum : sums) sum = clamp(sum, epilogue.low, epilogue.high);
    }
    float* out = row.out + pixel * row.out_pixel_stride + channel;
    if (HWY_LIKELY(lanes >= kLanes && pixel + kDepthwisePixels <= row.pixels)) {
#pragma GCC unroll 8
      for (Size i = 0; i < kDepthwisePixels; ++i) store(sums[i], out + i * row.out_pixel_stride);
      continue;
    }
#pragma GCC unroll 8
    for (Size i = 0; i < kDepthwisePixels; ++i) {
      if (pixel + i < row.pixels) store(sums[i], out + i * row.out_pixel_stride, lanes);
    }
  }
}

using DepthwiseFunction = void (*)(const DepthwiseRow& row, Size channel);

template <template <Size, Size> class Known>
DepthwiseFunction depthwise_kernel(const Window2d& window) {
  if (window.dilation_x == 1) {
    if (window.width == 3 && window.stride_x == 1) return depthwise_as<Known<3, 1>>;
    if (window.width == 3 && window.stride_x == 2) return depthwise_as<Known<3, 2>>;
    if (window.width == 5 && window.stride_x == 1) return depthwise_as<Known<5, 1>>;
    if (window.width == 5 && window.stride_x == 2) return depthwise_as<Known<5, 2>>;
    if (window.width == 7 && window.stride_x == 1) return depthwise_as<Known<7, 1>>;
  }
  return depthwise_as<AnyWindow>;
}

inline void depthwise(const DepthwiseRow& row) {
  const DepthwiseFunction kernel = row.in_pixel_stride == kMaxVectors * kLanes
                                       ? depthwise_kernel<KnownWindow>(row.window)
                                       : depthwise_kernel<KnownWindowOfFewChannels>(row.window);
  for (Size channel = 0; channel < row.channels; channel += kLanes) kernel(row, channel);

  const Activation::Kind kind = row.activation.kind;
  if (kind == Activation::kClamp || kind == Activation::kHardSwish) return;
  constexpr Size kAtOnce = 16;
  for (Size pixel = 0; pixel < row.pixels; pixel += kAtOnce) {
    const Size count = std::min(kAtOnce, row.pixels - pixel);
    std::array<float*, kAtOnce> pixels;
    for (Size i = 0; i < count; ++i) pixels[i] = row.out + (pixel + i) * row.out_pixel_stride;
    activate_rows<kAtOnce * kMaxPanelWidth>(row.activation, pixels.data(), count, 0, row.channels);
  }
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
