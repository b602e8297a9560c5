// Part of kernels.cpp: functions of elements and of rows.

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr auto kLanes = static_cast<Size>(hn::MaxLanes(kFloats));

HWY_INLINE Vector all(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }
HWY_INLINE auto first(Size count) { return hn::FirstN(kFloats, static_cast<std::size_t>(count)); }

// No more than `count` lanes; the others are read as 0.
HWY_INLINE Vector load(const float* from, Size count) {
  return HWY_LIKELY(count >= kLanes) ? load(from) : hn::MaskedLoad(first(count), kFloats, from);
}
HWY_INLINE void store(Vector value, float* to, Size count) {
  HWY_LIKELY(count >= kLanes) ? store(value, to)
                              : hn::BlendedStore(value, first(count), kFloats, to);
}

// x86 gives the second operand if either is NaN, so this keeps a NaN.
HWY_INLINE Vector clamp(Vector x, float low, float high) {
  return hn::Min(all(high), hn::Max(all(low), x));
}

// The constant term comes first.
template <class... Higher>
HWY_INLINE Vector polynomial(Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return all(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, all(constant));
  }
}

// For x from -125 to 126, within 2e-7. The coefficients here are minimax fits.
HWY_INLINE Vector two_to_the(Vector x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the lowest bits.
  const hn::RebindToSigned<Floats> integers;
  const Vector shifted = x + all(kRounder);
  const Vector power = hn::BitCast(
      kFloats, hn::ShiftLeft<23>(hn::BitCast(integers, shifted) + hn::Set(integers, 127)));
  return power * polynomial(x - (shifted - all(kRounder)), 1, 0.693146978F, 0.240222421F,
                            0.0555073375F, 0.00967151286F, 0.00132647271F);
}

constexpr float kLog2E = 1.44269504F;

// Exactly 0 where it would be too small for a normal float.
HWY_INLINE Vector exp_of_negative(Vector x) {
  const Vector exponent = x * all(kLog2E);
  return hn::IfThenZeroElse(exponent < all(-125), two_to_the(hn::Max(all(-125), exponent)));
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < all(0), small, all(1)) / (small + all(1));
}

// Near 0, where the exponentials would cancel, by its series.
HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector small = exp_of_negative(hn::Abs(x) * all(-2));
  const Vector near =
      x * polynomial(x * x, 1, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835, -1382.0F / 155925);
  return hn::IfThenElse(hn::Abs(x) < all(0.35F), near,
                        hn::CopySignToAbs((all(1) - small) / (all(1) + small), x));
}

// max(x, 0) less |x| times the normal distribution's tail, whose logarithm is nearly a polynomial.
// Within 2e-7 before rounding.
HWY_INLINE Vector gelu(Vector x) {
  const Vector size = hn::Min(hn::Abs(x), all(6));
  const Vector tail = two_to_the(polynomial(size, -1, -1.15113428F, -0.458955256F, -0.0532056754F,
                                            0.00797614688F, -0.000746588596F, 3.15925308e-05F));
  return hn::NegMulAdd(size, tail, hn::Max(all(0), x));
}

template <Function::Kind Kind>
HWY_INLINE Vector evaluate(Vector x, float alpha, float beta) {
  if constexpr (Kind == Function::kClamp) return clamp(x, alpha, beta);
  if constexpr (Kind == Function::kLeakyRelu) return hn::IfThenElse(x < all(0), x * all(alpha), x);
  if constexpr (Kind == Function::kSigmoid) return sigmoid(x);
  if constexpr (Kind == Function::kTanh) return hyperbolic_tangent(x);
  if constexpr (Kind == Function::kGelu) return gelu(x);
  if constexpr (Kind == Function::kGeluTanh)
    return x * sigmoid(x * polynomial(x * x, 1.59576912F, 0.0713548163F));
  if constexpr (Kind == Function::kSwish) return x * sigmoid(x);
  return x * clamp(polynomial(x, 0.5F, 1.0F / 6), 0, 1);
}

template <Function::Kind Kind>
void apply_as(float alpha, float beta, const float* x, float* y, Size count) {
  Size i = 0;
  // Four at once hide the length of each one's chain.
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    std::array<Vector, 4> values;
    for (Size k = 0; k < 4; ++k) values[k] = evaluate<Kind>(load(x + i + k * kLanes), alpha, beta);
    for (Size k = 0; k < 4; ++k) store(values[k], y + i + k * kLanes);
  }
  for (; i < count; i += kLanes)
    store(evaluate<Kind>(load(x + i, count - i), alpha, beta), y + i, count - i);
}

void apply(const Function& function, const float* x, float* y, Size count) {
  constexpr std::array kByKind{apply_as<Function::kClamp>,   apply_as<Function::kLeakyRelu>,
                               apply_as<Function::kSigmoid>, apply_as<Function::kTanh>,
                               apply_as<Function::kGelu>,    apply_as<Function::kGeluTanh>,
                               apply_as<Function::kSwish>,   apply_as<Function::kHardSwish>};
  kByKind[function.kind](function.alpha, function.beta, x, y, count);
}

// A kernel clamps as it stores, and applies any other function to what it has stored.
struct Bounds {
  explicit Bounds(const Function& function)
      : suffice(function.kind == Function::kClamp),
        low(suffice ? function.alpha : -INFINITY),
        high(suffice ? function.beta : INFINITY) {}

  bool suffice;
  float low;
  float high;
};

void softmax(const float* x, float* y, Size count, float scale, const float* mask) {
  Vector largest = all(-INFINITY);
  for (Size i = 0; i < count; i += kLanes) {
    Vector value = hn::MulAdd(load(x + i, count - i), all(scale),
                              mask != nullptr ? load(mask + i, count - i) : all(0));
    store(value, y + i, count - i);
    if (count - i < kLanes) value = hn::IfThenElse(first(count - i), value, largest);
    largest = hn::Max(largest, value);
  }
  largest = hn::MaxOfLanes(kFloats, largest);
  Vector sum = all(0);
  for (Size i = 0; i < count; i += kLanes) {
    Vector power = exp_of_negative(load(y + i, count - i) - largest);
    if (count - i < kLanes) power = hn::IfThenElseZero(first(count - i), power);
    store(power, y + i, count - i);
    sum += power;
  }
  const Vector share = all(1) / hn::SumOfLanes(kFloats, sum);
  for (Size i = 0; i < count; i += kLanes) store(load(y + i, count - i) * share, y + i, count - i);
}

float extreme(const float* x, Size count, bool largest) {
  const Vector sign = all(largest ? 1 : -1);
  Vector best = all(x[0]) * sign;
  auto numbers = first(kLanes);
  for (Size i = 0; i < count; i += kLanes) {
    Vector value = load(x + i, count - i) * sign;
    numbers = hn::And(numbers, hn::Eq(value, value));
    if (count - i < kLanes) value = hn::IfThenElse(first(count - i), value, best);
    best = hn::Max(best, value);
  }
  return hn::AllTrue(kFloats, numbers) ? hn::GetLane(hn::MaxOfLanes(kFloats, best) * sign) : NAN;
}

void layer_norm(const float* x, float* y, Size count, const float* scale, const float* shift,
                float epsilon) {
  const Vector size = all(static_cast<float>(count));
  Vector sum = all(0);
  for (Size i = 0; i < count; i += kLanes) sum += load(x + i, count - i);
  const Vector mean = hn::SumOfLanes(kFloats, sum) / size;
  Vector squares = all(0);
  for (Size i = 0; i < count; i += kLanes) {
    Vector centred = load(x + i, count - i) - mean;
    if (count - i < kLanes) centred = hn::IfThenElseZero(first(count - i), centred);
    squares = hn::MulAdd(centred, centred, squares);
  }
  const Vector factor = all(1) / hn::Sqrt(hn::SumOfLanes(kFloats, squares) / size + all(epsilon));
  for (Size i = 0; i < count; i += kLanes) {
    const Size left = count - i;
    store(hn::MulAdd((load(x + i, left) - mean) * factor, load(scale + i, left),
                     load(shift + i, left)),
          y + i, left);
  }
}
