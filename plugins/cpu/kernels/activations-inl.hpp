// Activations. They are built on one fast 2^x, and arranged so that its exponent is never positive:
// then nothing overflows, and no special case is needed for large inputs.
#if defined(STEPDOWN_CPU_ACTIVATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_ACTIVATIONS_INL
#undef STEPDOWN_CPU_ACTIVATIONS_INL
#else
#define STEPDOWN_CPU_ACTIVATIONS_INL
#endif

#include <array>

#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// By Horner's rule. The constant term comes first.
template <class... Higher>
HWY_INLINE Vector polynomial(Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

inline constexpr float kMinExponent = -125;

inline constexpr float kLog2E = 1.44269504F;

HWY_INLINE Vector nearest_integer(Vector x) { return x + splat(kRounder) - splat(kRounder); }

// 2^n for the integer n nearest to x, written straight into the exponent's bits.
HWY_INLINE Vector whole_power_of_two(Vector x) {
  constexpr int kExponentBias = 127;
  constexpr int kMantissaBits = 23;
  const hn::RebindToUnsigned<Floats> words;
  const auto biased = hn::BitCast(words, x + splat(kRounder)) + hn::Set(words, kExponentBias);
  return hn::BitCast(kFloats, hn::ShiftLeft<kMantissaBits>(biased));
}

// 2^x for x from -1/2 to 1/2, as a minimax polynomial. Within 2e-7.
HWY_INLINE Vector fractional_power_of_two(Vector x) {
  return polynomial(x, 1, 0.693146978F, 0.240222421F, 0.0555073375F, 0.00967151286F,
                    0.00132647271F);
}

// For x from kMinExponent to 126.
HWY_INLINE Vector two_to_the(Vector x) {
  return whole_power_of_two(x) * fractional_power_of_two(x - nearest_integer(x));
}

// Exactly 0 where it would be too small for a normal float.
HWY_INLINE Vector exp_of_negative(Vector x) {
  const Vector exponent = x * splat(kLog2E);
  const Vector power = two_to_the(at_least(exponent, kMinExponent));
  return hn::IfThenZeroElse(exponent < splat(kMinExponent), power);
}

// For any x: 2^n * exp(x - n * log(2)). The logarithm comes in two parts, of which the first has so
// few digits that its product is exact. 2^n comes in two halves, so that the result overflows and
// underflows as it should.
HWY_INLINE Vector exponential(Vector x) {
  constexpr float kLog2High = 0.693359375F;
  constexpr float kLog2Low = -2.12194440e-4F;
  const Vector bounded = clamp(x, -105, 89);
  const Vector n = nearest_integer(bounded * splat(kLog2E));
  const Vector rest =
      hn::NegMulAdd(n, splat(kLog2Low), hn::NegMulAdd(n, splat(kLog2High), bounded));
  const Vector half = nearest_integer(n * splat(0.5F));
  return fractional_power_of_two(rest * splat(kLog2E)) * whole_power_of_two(half) *
         whole_power_of_two(n - half);
}

// Near 0, exp(x) - 1 cancels, so the series is used.
HWY_INLINE Vector elu(Vector x, float alpha) {
  const Vector negative = at_most(x, 0);
  const Vector series = negative * polynomial(negative, 1, 1.0F / 2, 1.0F / 6, 1.0F / 24,
                                              1.0F / 120, 1.0F / 720, 1.0F / 5040);
  const Vector curve =
      hn::IfThenElse(x > splat(-0.35F), series, exp_of_negative(negative) - splat(1));
  return hn::IfThenElse(x < splat(0), curve * splat(alpha), x);
}

// With e = exp(-|x|), it is e / (1 + e) below 0, and 1 / (1 + e) above.
HWY_INLINE Vector sigmoid(Vector x) {
  const Vector e = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), e, splat(1)) / (e + splat(1));
}

// With e = exp(-2|x|), its size is (1 - e) / (1 + e). Near 0 that cancels, so the series is used.
HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector e = exp_of_negative(hn::Abs(x) * splat(-2));
  const Vector quotient = hn::CopySignToAbs((splat(1) - e) / (splat(1) + e), x);
  const Vector series =
      x * polynomial(x * x, 1, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835, -1382.0F / 155925);
  return hn::IfThenElse(hn::Abs(x) < splat(0.35F), series, quotient);
}

// max(x, 0) less |x| times the normal distribution's tail, whose logarithm is nearly a polynomial.
// Within 2e-7 before rounding.
HWY_INLINE Vector gelu(Vector x) {
  const Vector size = hn::Min(hn::Abs(x), splat(6));
  const Vector log_of_tail = polynomial(size, -1, -1.15113428F, -0.458955256F, -0.0532056754F,
                                        0.00797614688F, -0.000746588596F, 3.15925308e-05F);
  return hn::NegMulAdd(size, two_to_the(log_of_tail), at_least(x, 0));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), so the coefficients are twice those of the definition.
HWY_INLINE Vector gelu_tanh(Vector x) {
  return x * sigmoid(x * polynomial(x * x, 1.59576912F, 0.0713548163F));
}

template <Activation::Kind Kind>
HWY_INLINE Vector evaluate(Vector x, float alpha, float beta) {
  if constexpr (Kind == Activation::kClamp) return clamp(x, alpha, beta);
  if constexpr (Kind == Activation::kLeakyRelu)
    return hn::IfThenElse(x < splat(0), x * splat(alpha), x);
  if constexpr (Kind == Activation::kSigmoid) return sigmoid(x);
  if constexpr (Kind == Activation::kTanh) return hyperbolic_tangent(x);
  if constexpr (Kind == Activation::kGelu) return gelu(x);
  if constexpr (Kind == Activation::kGeluTanh) return gelu_tanh(x);
  if constexpr (Kind == Activation::kSwish) return x * sigmoid(x);
  if constexpr (Kind == Activation::kExp) return exponential(x);
  if constexpr (Kind == Activation::kElu) return elu(x, alpha);
  return x * clamp(polynomial(x, 0.5F, 1.0F / 6), 0, 1);  // kHardSwish
}

template <Activation::Kind Kind>
void activate_as(float alpha, float beta, const float* x, float* y, Size count) {
  // Each value is a long chain of dependent steps. Four at once keep the CPU busy.
  constexpr Size kUnroll = 4;
  Size i = 0;
  for (; i + kUnroll * kLanes <= count; i += kUnroll * kLanes) {
    std::array<Vector, kUnroll> values;
    for (Size k = 0; k < kUnroll; ++k)
      values[k] = evaluate<Kind>(load(x + i + k * kLanes), alpha, beta);
    for (Size k = 0; k < kUnroll; ++k) store(values[k], y + i + k * kLanes);
  }
  for (; i < count; i += kLanes) {
    const Vector value = evaluate<Kind>(load(x + i, count - i), alpha, beta);
    store(value, y + i, count - i);
  }
}

inline void activate(const Activation& activation, const float* x, float* y, Size count) {
  constexpr std::array kByKind{
      activate_as<Activation::kClamp>,   activate_as<Activation::kLeakyRelu>,
      activate_as<Activation::kSigmoid>, activate_as<Activation::kTanh>,
      activate_as<Activation::kGelu>,    activate_as<Activation::kGeluTanh>,
      activate_as<Activation::kSwish>,   activate_as<Activation::kHardSwish>,
      activate_as<Activation::kExp>,     activate_as<Activation::kElu>};
  kByKind[activation.kind](activation.alpha, activation.beta, x, y, count);
  if (activation.scale == 1 && activation.shift == 0) return;
  const Vector scale = splat(activation.scale);
  const Vector shift = splat(activation.shift);
  for (Size i = 0; i < count; i += kLanes)
    store(hn::MulAdd(load(y + i, count - i), scale, shift), y + i, count - i);
}

// A layer's kernel clamps each result as it stores it, which is nearly free. Any other activation
// needs more registers than are left, and takes a second pass over what was just stored.
struct Epilogue {
  explicit Epilogue(const Activation& activation)
      : needs_second_pass(activation.kind != Activation::kClamp),
        low(needs_second_pass ? -INFINITY : activation.alpha),
        high(needs_second_pass ? INFINITY : activation.beta) {}

  bool needs_second_pass;
  float low;
  float high;
};

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
