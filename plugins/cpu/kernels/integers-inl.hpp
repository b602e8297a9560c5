// Conversions between floats and 8-bit integers. They are plain loops without branches, which the
// compiler turns into vector code for each instruction set. Parameters are copied first, since a
// store through a byte pointer might change them for all that it knows.
#if defined(STEPDOWN_CPU_INTEGERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_INTEGERS_INL
#undef STEPDOWN_CPU_INTEGERS_INL
#else
#define STEPDOWN_CPU_INTEGERS_INL
#endif

#include <hwy/highway.h>

#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

inline void quantize(const float* x, std::uint8_t* y, Size count, const Quantisation& how) {
  const float scale = how.scale;
  const std::int32_t zero_point = how.zero_point;
  const auto low = static_cast<float>((how.is_signed ? -128 : 0) - zero_point);
  const float high = low + 255;
  const auto for_nan = static_cast<float>(-zero_point);  // A NaN becomes the integer 0.
  for (Size i = 0; i < count; ++i) {
    float steps = x[i] / scale;
    steps = steps == steps ? steps : for_nan;  // NOLINT(misc-redundant-expression)
    steps = steps < low ? low : steps;
    steps = steps > high ? high : steps;
    const auto rounded = static_cast<std::int32_t>(steps + kRounder - kRounder);
    y[i] = static_cast<std::uint8_t>(rounded + zero_point);
  }
}

// Flipping the top bit of an int8 gives the uint8 that is 128 larger, so one loop serves both.
inline void dequantize(const std::uint8_t* x, float* y, Size count, const Quantisation& how) {
  const std::int32_t flip = how.is_signed ? 128 : 0;
  const std::int32_t zero_point = how.zero_point + flip;
  const float scale = how.scale;
  for (Size i = 0; i < count; ++i) y[i] = static_cast<float>((x[i] ^ flip) - zero_point) * scale;
}

// sum((x - zero_point) * w) is sum(x * w) - zero_point * sum(w).
inline void rescale(const Rescaling& given, float* __restrict y, const float* residual) {
  const Rescaling how = given;
  for (Size i = 0; i < how.columns; ++i)
    y[i] = (y[i] - how.zero_point * how.weight_sums[i]) * how.scale[i] + how.bias[i];
  if (residual == nullptr) return;
  for (Size i = 0; i < how.columns; ++i) y[i] += residual[i];
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
