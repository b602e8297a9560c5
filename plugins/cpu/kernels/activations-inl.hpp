// Activations, and the other functions of one number. Most are built on one fast 2^x, and arranged
// so that no special case is needed for large inputs.
#if defined(STEPDOWN_CPU_ACTIVATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_ACTIVATIONS_INL
#undef STEPDOWN_CPU_ACTIVATIONS_INL
#else
#define STEPDOWN_CPU_ACTIVATIONS_INL
#endif

#include <array>
#include <utility>

#include "plugins/cpu/kernels/elementary-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// Near 0, exp(x) - 1 cancels, so the series is used.
HWY_INLINE Vector elu(Vector x, float alpha) {
  const Vector negative = at_most(x, 0);
  const Vector series = negative * polynomial(negative, 1, 1.0F / 2, 1.0F / 6, 1.0F / 24,
                                              1.0F / 120, 1.0F / 720, 1.0F / 5040);
  const Vector curve =
      hn::IfThenElse(x > splat(-0.35F), series, exp_of_negative(negative) - splat(1));
  return hn::IfThenElse(x < splat(0), curve * splat(alpha), x);
}

// 1 + exp(-x). An exponent of 128 gives infinity.
HWY_INLINE Vector sigmoid_divisor(Vector x) {
  const Vector exponent = clamp(x * splat(-kLog2E), kMinExponent, 128);
  const Vector fraction = fractional_power_of_two(exponent - nearest_integer(exponent));
  return hn::MulAdd(whole_power_of_two(exponent), fraction, splat(1));
}

// max(x, 0) + log(1 + e), with e = exp(-|x|).
HWY_INLINE Vector softplus(Vector x) {
  const Vector e = exp_of_negative(hn::Neg(hn::Abs(x)));
  return at_least(x, 0) + log_of_ratio(e / (e + splat(2)));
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
  return x / sigmoid_divisor(x * polynomial(x * x, 1.59576912F, 0.0713548163F));
}

HWY_INLINE Vector hard_swish(Vector x) { return x * clamp(polynomial(x, 0.5F, 1.0F / 6), 0, 1); }

// Cheap enough for a layer's kernel to do on its sums, while they are in registers.
HWY_INLINE Vector scaled_hard_swish(Vector x, const Activation& activation) {
  return hn::MulAdd(hard_swish(x), splat(activation.scale), splat(activation.shift));
}

template <Activation::Kind Kind>
HWY_INLINE Vector evaluate(Vector x, float alpha, float beta) {
  if constexpr (Kind == Activation::kClamp) return clamp(x, alpha, beta);
  if constexpr (Kind == Activation::kLeakyRelu)
    return hn::IfThenElse(x < splat(0), x * splat(alpha), x);
  if constexpr (Kind == Activation::kSigmoid) return splat(1) / sigmoid_divisor(x);
  if constexpr (Kind == Activation::kTanh) return hyperbolic_tangent(x);
  if constexpr (Kind == Activation::kGelu) return gelu(x);
  if constexpr (Kind == Activation::kGeluTanh) return gelu_tanh(x);
  if constexpr (Kind == Activation::kSwish) return x / sigmoid_divisor(x);
  if constexpr (Kind == Activation::kExp) return exponential(x);
  if constexpr (Kind == Activation::kElu) return elu(x, alpha);
  if constexpr (Kind == Activation::kSoftplus) return softplus(x);
  if constexpr (Kind == Activation::kErf) return error_function(x);
  if constexpr (Kind == Activation::kLog) return logarithm(x);
  if constexpr (Kind == Activation::kSin) return sine(x);
  if constexpr (Kind == Activation::kCos) return cosine(x);
  if constexpr (Kind == Activation::kSqrt) return hn::Sqrt(x);
  if constexpr (Kind == Activation::kAbs) return hn::Abs(x);
  if constexpr (Kind == Activation::kNeg) return hn::Neg(x);
  if constexpr (Kind == Activation::kFloor) return hn::Floor(x);
  if constexpr (Kind == Activation::kCeil) return hn::Ceil(x);
  if constexpr (Kind == Activation::kRound) return hn::Round(x);
  return hard_swish(x);
}

template <Activation::Kind Kind>
void activate_as(const Activation& activation, const float* x, float* y, Size count) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  const Vector scale = splat(activation.scale);
  // Adding -0 changes no number, where adding 0 would change a -0.
  const Vector shift = splat(activation.shift == 0 ? -0.0F : activation.shift);
  // Each value is a long chain of dependent steps. Four at once keep the CPU busy.
  constexpr Size kUnroll = 4;
  Size i = 0;
  for (; i + kUnroll * kLanes <= count; i += kUnroll * kLanes) {
    std::array<Vector, kUnroll> values;
#pragma GCC unroll 4
    for (Size k = 0; k < kUnroll; ++k)
      values[k] = evaluate<Kind>(load(x + i + k * kLanes), alpha, beta);
#pragma GCC unroll 4
    for (Size k = 0; k < kUnroll; ++k)
      store(hn::MulAdd(values[k], scale, shift), y + i + k * kLanes);
  }
  for (; i < count; i += kLanes) {
    const Vector value = evaluate<Kind>(load(x + i, count - i), alpha, beta);
    store(hn::MulAdd(value, scale, shift), y + i, count - i);
  }
}

template <int... Kind>
constexpr auto activations_by_kind(std::integer_sequence<int, Kind...> /*unused*/) {
  return std::array{activate_as<static_cast<Activation::Kind>(Kind)>...};
}

inline void activate(const Activation& activation, const float* x, float* y, Size count) {
  static constexpr auto kByKind =
      activations_by_kind(std::make_integer_sequence<int, Activation::kKindCount>());
  kByKind[activation.kind](activation, x, y, count);
}

// In place, on a few short rows, of up to `MaxFloats` in all when each is filled up to whole
// vectors. They are put side by side first, since one alone is too short to keep the CPU busy.
template <Size MaxFloats>
HWY_NOINLINE void activate_rows(const Activation& activation, float* const* rows, Size count,
                                Size first_column, Size columns) {
  HWY_ALIGN float together[MaxFloats];
  float* next = together;
  for (Size r = 0; r < count; ++r) {
    for (Size c = 0; c < columns; c += kLanes, next += kLanes)
      store(load(rows[r] + first_column + c, columns - c), next);
  }
  if (next == together) return;
  activate(activation, together, together, next - together);
  next = together;
  for (Size r = 0; r < count; ++r) {
    for (Size c = 0; c < columns; c += kLanes, next += kLanes)
      store(load(next), rows[r] + first_column + c, columns - c);
  }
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
