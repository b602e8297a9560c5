// The arc tangent, by Highway's own formula.
#if defined(STEPDOWN_CPU_ATAN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_ATAN_INL
#undef STEPDOWN_CPU_ATAN_INL
#else
#define STEPDOWN_CPU_ATAN_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

inline void arc_tangents(const float* x, float* y, Size count) {
  for (Size i = 0; i < count; i += kLanes)
    store(hn::Atan(kFloats, load(x + i, count - i)), y + i, count - i);
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
