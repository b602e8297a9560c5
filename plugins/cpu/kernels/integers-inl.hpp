// Loops around the integer primitives, which the compiler turns into vector code. Part of
// kernels.cpp, and of quantised.cpp for other CPUs.

inline void quantize(const float* x, std::uint8_t* y, Size count, const Quantisation& how) {
  constexpr float kRounder = 0x1.8p23F;
  const float scale = how.scale;
  const std::int32_t zero = how.zero;
  const auto low = static_cast<float>((how.is_signed ? -128 : 0) - zero);
  const float high = low + 255;
  for (Size i = 0; i < count; ++i) {
    float steps = x[i] / scale;
    steps =
        steps == steps ? steps : static_cast<float>(-zero);  // NOLINT(misc-redundant-expression)
    steps = steps < low ? low : steps;
    steps = steps > high ? high : steps;
    y[i] = static_cast<std::uint8_t>(static_cast<std::int32_t>(steps + kRounder - kRounder) + zero);
  }
}

inline void dequantize(const std::uint8_t* x, float* y, Size count, const Quantisation& how) {
  const std::int32_t flip = how.is_signed ? 128 : 0;
  const std::int32_t zero = how.zero + flip;
  const float scale = how.scale;
  for (Size i = 0; i < count; ++i) y[i] = static_cast<float>((x[i] ^ flip) - zero) * scale;
}

inline void rescale(const Rescaling& given, float* __restrict y, const float* residual) {
  const Rescaling how = given;
  for (Size i = 0; i < how.count; ++i)
    y[i] = (y[i] - how.zero * how.sums[i]) * how.scale[i] + how.bias[i];
  for (Size i = 0; residual != nullptr && i < how.count; ++i) y[i] += residual[i];
}
