// Short names for the vector of floats that all the kernels work with.
#if defined(STEPDOWN_CPU_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_VECTORS_INL
#undef STEPDOWN_CPU_VECTORS_INL
#else
#define STEPDOWN_CPU_VECTORS_INL
#endif

#include <hwy/highway.h>

#include "plugins/cpu/kernels/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr auto kLanes = static_cast<Size>(hn::MaxLanes(kFloats));

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }
HWY_INLINE auto first_lanes(Size count) {
  return hn::FirstN(kFloats, static_cast<std::size_t>(count));
}

// These touch no more than `count` floats. The other lanes are read as 0.
HWY_INLINE Vector load(const float* from, Size count) {
  if (HWY_LIKELY(count >= kLanes)) return load(from);
  return hn::MaskedLoad(first_lanes(count), kFloats, from);
}
HWY_INLINE void store(Vector value, float* to, Size count) {
  if (HWY_LIKELY(count >= kLanes)) return store(value, to);
  hn::BlendedStore(value, first_lanes(count), kFloats, to);
}

// x86 gives the second operand if either is NaN, so this keeps a NaN.
HWY_INLINE Vector clamp(Vector x, float low, float high) {
  return hn::Min(splat(high), hn::Max(splat(low), x));
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_INLINE void prefetch_to_l1(const void* at) {
  _mm_prefetch(static_cast<const char*>(at), _MM_HINT_T0);
}
HWY_INLINE void prefetch_to_l2(const void* at) {
  _mm_prefetch(static_cast<const char*>(at), _MM_HINT_T1);
}
#else
HWY_INLINE void prefetch_to_l1(const void* /*at*/) {}
HWY_INLINE void prefetch_to_l2(const void* /*at*/) {}
#endif

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
