// The vector of floats that all the kernels work with, and what several of them do with it.
#if defined(STEPDOWN_CPU_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_VECTORS_INL
#undef STEPDOWN_CPU_VECTORS_INL
#else
#define STEPDOWN_CPU_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "plugins/cpu/kernels/kernels.hpp"

// These two follow the instruction set that is being compiled. The kernels of layers exist only
// where the second holds.
#define STEPDOWN_CPU_HAS_AVX (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)
#define STEPDOWN_CPU_HAS_VECTORS (STEPDOWN_CPU_HAS_AVX || HWY_ARCH_ARM_A64)

// Goes before an Arm instruction that not every CPU has, so that the assembler takes it. It holds
// for the rest of the file, so it also names what the compiler may have been allowed to use.
#define STEPDOWN_CPU_ARM_EXTENSIONS ".arch armv8.6-a+crypto+sha3+fp16+sve2\n\t"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr auto kLanes = static_cast<Size>(hn::MaxLanes(kFloats));
inline constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }
HWY_INLINE auto first_lanes(Size count) {
  return hn::FirstN(kFloats, static_cast<std::size_t>(count));
}

// These touch no more than `count` floats. The other lanes are read as 0.
#if STEPDOWN_CPU_HAS_AVX
HWY_INLINE Vector load(const float* from, Size count) {
  if (HWY_LIKELY(count >= kLanes)) return load(from);
  return hn::MaskedLoad(first_lanes(count), kFloats, from);
}
HWY_INLINE void store(Vector value, float* to, Size count) {
  if (HWY_LIKELY(count >= kLanes)) return store(value, to);
  hn::BlendedStore(value, first_lanes(count), kFloats, to);
}
#else
// Without masks in hardware, Highway's MaskedLoad reads a whole vector, which may cross the end of
// a page. Its BlendedStore may write one back, over another thread's results.
HWY_INLINE Vector load(const float* from, Size count) {
  if (HWY_LIKELY(count >= kLanes)) return load(from);
  Vector value = splat(0);
  for (Size lane = 0; lane < kLanes - 1; ++lane) {
    if (lane < count) value = hn::InsertLane(value, lane, from[lane]);
  }
  return value;
}
HWY_INLINE void store(Vector value, float* to, Size count) {
  if (HWY_LIKELY(count >= kLanes)) return store(value, to);
  for (Size lane = 0; lane < kLanes - 1; ++lane) {
    if (lane < count) to[lane] = hn::ExtractLane(value, lane);
  }
}
#endif

// Adding it rounds a float to the nearest integer, ties to even, and leaves that in the lowest
// bits.
inline constexpr float kRounder = 0x1.8p23F;

// The first two keep a NaN in x. Min and Max don't: what they do with one depends on the CPU.
#if STEPDOWN_CPU_HAS_AVX
// x86 gives the second operand if either is NaN.
HWY_INLINE Vector at_least(Vector x, float low) { return hn::Max(splat(low), x); }
HWY_INLINE Vector at_most(Vector x, float high) { return hn::Min(splat(high), x); }
HWY_INLINE void prefetch_to_l1(const void* at) {
  _mm_prefetch(static_cast<const char*>(at), _MM_HINT_T0);
}
HWY_INLINE void prefetch_to_l2(const void* at) {
  _mm_prefetch(static_cast<const char*>(at), _MM_HINT_T1);
}
#else
HWY_INLINE Vector at_least(Vector x, float low) {
  return hn::IfThenElse(x < splat(low), splat(low), x);
}
HWY_INLINE Vector at_most(Vector x, float high) {
  return hn::IfThenElse(x > splat(high), splat(high), x);
}
#if HWY_ARCH_ARM_A64
HWY_INLINE void prefetch_to_l1(const void* at) { __builtin_prefetch(at, 0, 3); }
HWY_INLINE void prefetch_to_l2(const void* at) { __builtin_prefetch(at, 0, 2); }
#else
HWY_INLINE void prefetch_to_l1(const void* /*at*/) {}
HWY_INLINE void prefetch_to_l2(const void* /*at*/) {}
#endif
#endif

HWY_INLINE Vector clamp(Vector x, float low, float high) { return at_most(at_least(x, low), high); }

// A sum for each lane that doesn't drift, however many terms it has. A float32 total loses the
// digits of each term once it is much larger, and stops growing at 2^24 times the term. So the
// terms are added in short runs, and the runs' sums in float64.
class LongSum {
 public:
  HWY_INLINE LongSum() : run_(splat(0)) {}

  HWY_INLINE void add(Vector term) {
    run_ += term;
    if (HWY_UNLIKELY(++terms_ % kRunLength == 0)) end_run();
  }

  [[nodiscard]] HWY_INLINE Vector of_each_lane() {
    if (HWY_LIKELY(terms_ < kRunLength)) return run_;
    end_run();
    std::array<float, kLanes> rounded{};
    std::copy(totals_.begin(), totals_.end(), rounded.begin());
    return load(rounded.data());
  }

  // In every lane.
  [[nodiscard]] HWY_INLINE Vector of_all_lanes() { return hn::SumOfLanes(kFloats, of_each_lane()); }

 private:
  static constexpr std::uint64_t kRunLength = 128;

  HWY_INLINE void end_run() {
    std::array<float, kLanes> sums{};
    store(run_, sums.data());
    run_ = splat(0);
    for (Size lane = 0; lane < kLanes; ++lane) totals_[lane] += sums[lane];
  }

  Vector run_;
  std::uint64_t terms_ = 0;
  std::array<double, kLanes> totals_{};
};

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
