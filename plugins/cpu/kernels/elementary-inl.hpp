// Elementary functions of each lane, to within a few units of the last digit. Each reduces its
// argument to a short range, and there takes a polynomial that was fitted for the least largest
// error.
#if defined(STEPDOWN_CPU_ELEMENTARY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_ELEMENTARY_INL
#undef STEPDOWN_CPU_ELEMENTARY_INL
#else
#define STEPDOWN_CPU_ELEMENTARY_INL
#endif

#include <array>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

inline constexpr int kExponentBias = 127;
inline constexpr int kMantissaBits = 23;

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
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;
  const Vector bounded = clamp(x, -105, 89);
  const Vector n = nearest_integer(bounded * splat(kLog2E));
  const Vector rest = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), bounded));
  const Vector half = nearest_integer(n * splat(0.5F));
  return fractional_power_of_two(rest * splat(kLog2E)) * whole_power_of_two(half) *
         whole_power_of_two(n - half);
}

// With e = exp(-2|x|), its size is (1 - e) / (1 + e). Near 0 that cancels, so the series is used.
HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector e = two_to_the(at_least(hn::Abs(x) * splat(-2 * kLog2E), kMinExponent));
  const Vector quotient = hn::CopySignToAbs((splat(1) - e) / (splat(1) + e), x);
  const Vector series =
      x * polynomial(x * x, 1, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835, -1382.0F / 155925);
  return hn::IfThenElse(hn::Abs(x) < splat(0.35F), series, quotient);
}

// For a vector with a lane that the fast form doesn't cover.
HWY_NOINLINE inline Vector lane_by_lane(float (*function)(float), Vector x) {
  std::array<float, kLanes> lanes{};
  store(x, lanes.data());
  for (float& lane : lanes) lane = function(lane);
  return load(lanes.data());
}

// log((1 + s) / (1 - s)), for s up to 1/3 in size, by its series.
HWY_INLINE Vector log_of_ratio(Vector s) {
  return s * polynomial(s * s, 2, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13);
}

// x is m * 2^n, with m from sqrt(1/2) to sqrt(2).
HWY_INLINE Vector logarithm(Vector x) {
  const auto is_normal = hn::And(x >= splat(FLT_MIN), x <= splat(FLT_MAX));
  if (HWY_UNLIKELY(!hn::AllTrue(kFloats, is_normal)))
    return lane_by_lane([](float each) { return std::log(each); }, x);
  const hn::RebindToSigned<Floats> words;
  const auto bits = hn::BitCast(words, x);
  const auto least_m = hn::BitCast(words, splat(std::numbers::sqrt2_v<float> / 2));
  const auto n = hn::ShiftRight<kMantissaBits>(bits - least_m);
  const Vector m = hn::BitCast(kFloats, bits - hn::ShiftLeft<kMantissaBits>(n));
  const Vector log_of_m = log_of_ratio((m - splat(1)) / (m + splat(1)));
  return hn::MulAdd(hn::ConvertTo(kFloats, n), splat(std::numbers::ln2_v<float>), log_of_m);
}

// With P(x^2) fitted below 1, and the logarithm of the tail above.
HWY_INLINE Vector error_function(Vector x) {
  const Vector near =
      x * polynomial(x * x, 1.12837917F, -0.376126271F, 0.112836002F, -0.0268544446F,
                     0.00518953545F, -0.000802084225F, 7.88912279e-05F);
  const Vector size = at_most(hn::Abs(x), 4);
  const Vector log_of_tail =
      polynomial(size, -0.000510308301F, -1.62597508F, -0.920765012F, -0.148651508F, 0.0314584279F,
                 -0.00424095772F, 0.000267726792F);
  const Vector far = hn::CopySignToAbs(splat(1) - two_to_the(log_of_tail), x);
  return hn::IfThenElse(size >= splat(1), far, near);
}

// ---- Sine and cosine ----

// Up to this size, the multiples of pi below are exact.
inline constexpr float kMaxFastAngle = 16384;
inline constexpr float kInversePi = std::numbers::inv_pi_v<float>;

// sin(x - turns * pi), where that angle is up to pi / 2 in size. Pi comes in four parts, of which
// the first three have ten bits each.
HWY_INLINE Vector sine_of_rest(Vector x, Vector turns) {
  Vector rest = hn::NegMulAdd(turns, splat(0x1.92p+1F), x);
  rest = hn::NegMulAdd(turns, splat(0x1.fb8p-11F), rest);
  rest = hn::NegMulAdd(turns, splat(-0x1.5ep-22F), rest);
  rest = hn::NegMulAdd(turns, splat(0x1.0b4612p-33F), rest);
  return rest * polynomial(rest * rest, 1, -0.166666592F, 0.00833305569F, -0.000198087814F,
                           2.60387123e-06F);
}

// y * (-1)^n, for an integer n.
HWY_INLINE Vector negated_if_odd(Vector y, Vector n) {
  const hn::RebindToUnsigned<Floats> words;
  const auto sign = hn::ShiftLeft<31>(hn::BitCast(words, n + splat(kRounder)));
  return hn::Xor(y, hn::BitCast(kFloats, sign));
}

HWY_INLINE Vector sine(Vector x) {
  if (HWY_UNLIKELY(!hn::AllFalse(kFloats, hn::Abs(x) > splat(kMaxFastAngle))))
    return lane_by_lane([](float each) { return std::sin(each); }, x);
  const Vector size = hn::Abs(x);
  const Vector n = nearest_integer(size * splat(kInversePi));
  const Vector sign = hn::Xor(x, size);
  return hn::Xor(negated_if_odd(sine_of_rest(size, n), n), sign);
}

// cos(x) is sin(x + pi / 2).
HWY_INLINE Vector cosine(Vector x) {
  if (HWY_UNLIKELY(!hn::AllFalse(kFloats, hn::Abs(x) > splat(kMaxFastAngle))))
    return lane_by_lane([](float each) { return std::cos(each); }, x);
  const Vector n = nearest_integer(hn::MulAdd(x, splat(kInversePi), splat(0.5F)));
  return negated_if_odd(sine_of_rest(x, n - splat(0.5F)), n);
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
