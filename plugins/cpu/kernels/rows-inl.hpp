// Kernels that need a statistic of a whole row. Each passes over the row a few times, while it is
// in the cache. Lanes past the row's end are masked, so that they can't enter the statistic.
#if defined(STEPDOWN_CPU_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_ROWS_INL
#undef STEPDOWN_CPU_ROWS_INL
#else
#define STEPDOWN_CPU_ROWS_INL
#endif

#include "plugins/cpu/kernels/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// y = x * scale + mask. Returns the largest, in every lane.
HWY_INLINE Vector scale_and_find_largest(const float* x, float* y, Size count, float scale,
                                         const float* mask) {
  Vector largest = splat(-INFINITY);
  for (Size i = 0; i < count; i += kLanes) {
    const Size left = count - i;
    const Vector shift = mask != nullptr ? load(mask + i, left) : splat(0);
    Vector value = hn::MulAdd(load(x + i, left), splat(scale), shift);
    store(value, y + i, left);
    if (left < kLanes) value = hn::IfThenElse(first_lanes(left), value, largest);
    largest = hn::Max(largest, value);
  }
  return hn::MaxOfLanes(kFloats, largest);
}

// y = exp(y - largest). Returns their sum, in every lane.
HWY_INLINE Vector exponentiate_less(Vector largest, float* y, Size count) {
  LongSum sum;
  for (Size i = 0; i < count; i += kLanes) {
    const Size left = count - i;
    Vector power = exp_of_negative(load(y + i, left) - largest);
    if (left < kLanes) power = hn::IfThenElseZero(first_lanes(left), power);
    store(power, y + i, left);
    sum.add(power);
  }
  return sum.of_all_lanes();
}

// Subtracts the largest value first, so that no exponential overflows.
inline void softmax(const float* x, float* y, Size count, float scale, const float* mask) {
  const Vector largest = scale_and_find_largest(x, y, count, scale, mask);
  const Vector reciprocal = splat(1) / exponentiate_less(largest, y, count);
  for (Size i = 0; i < count; i += kLanes) {
    const Size left = count - i;
    store(load(y + i, left) * reciprocal, y + i, left);
  }
}

// Min and Max can lose a NaN, so those are tracked apart.
inline Extremes extremes(const float* x, Size count) {
  Vector least = splat(x[0]);
  Vector largest = least;
  auto no_nan = first_lanes(kLanes);
  const auto take = [&](Vector value) HWY_ATTR {
    no_nan = hn::And(no_nan, hn::Eq(value, value));
    least = hn::Min(least, value);
    largest = hn::Max(largest, value);
  };
  Size i = 0;
  for (; i + kLanes <= count; i += kLanes) take(load(x + i));
  if (i < count) take(hn::IfThenElse(first_lanes(count - i), load(x + i, count - i), least));
  if (!hn::AllTrue(kFloats, no_nan)) return {NAN, NAN};
  return {hn::GetLane(hn::MinOfLanes(kFloats, least)),
          hn::GetLane(hn::MaxOfLanes(kFloats, largest))};
}

// The variance takes a pass of its own: the mean of squares less the squared mean would cancel.
// That pass also finds by how much the mean is off, which matters if it is far larger than the
// spread.
inline void layer_norm(const float* x, float* y, Size count, const float* scale, const float* shift,
                       float epsilon) {
  const Vector size = splat(static_cast<float>(count));
  LongSum sum;
  for (Size i = 0; i < count; i += kLanes) sum.add(load(x + i, count - i));
  const Vector mean = sum.of_all_lanes() / size;

  LongSum offsets;
  LongSum squares;
  for (Size i = 0; i < count; i += kLanes) {
    const Size left = count - i;
    Vector centred = load(x + i, left) - mean;
    if (left < kLanes) centred = hn::IfThenElseZero(first_lanes(left), centred);
    offsets.add(centred);
    squares.add(centred * centred);
  }
  const Vector error = offsets.of_all_lanes() / size;
  const Vector variance = at_least(squares.of_all_lanes() / size - error * error, 0);
  const Vector factor = splat(1) / hn::Sqrt(variance + splat(epsilon));
  for (Size i = 0; i < count; i += kLanes) {
    const Size left = count - i;
    const Vector normalised = (load(x + i, left) - mean - error) * factor;
    store(hn::MulAdd(normalised, load(scale + i, left), load(shift + i, left)), y + i, left);
  }
}

inline void rms_norm(const float* x, float* y, Size count, const float* scale, float epsilon) {
  LongSum squares;
  for (Size i = 0; i < count; i += kLanes) {
    const Vector value = load(x + i, count - i);
    squares.add(value * value);
  }
  const Vector mean_square = squares.of_all_lanes() / splat(static_cast<float>(count));
  const Vector factor = splat(1) / hn::Sqrt(mean_square + splat(epsilon));
  for (Size i = 0; i < count; i += kLanes) {
    const Size left = count - i;
    store(load(x + i, left) * factor * load(scale + i, left), y + i, left);
  }
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
