// The overlap of one box with many.
#if defined(STEPDOWN_CPU_BOXES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_BOXES_INL
#undef STEPDOWN_CPU_BOXES_INL
#else
#define STEPDOWN_CPU_BOXES_INL
#endif

#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// The lanes past the end of the list hold empty boxes.
inline bool overlaps_any(const plugin::Box<float>& box, const BoxList& others, float limit) {
  const Vector zero = splat(0);
  for (Size i = 0; i < others.count; i += kLanes) {
    const Size lanes = others.count - i;
    const Vector top = hn::Max(splat(box.top), load(others.tops + i, lanes));
    const Vector left = hn::Max(splat(box.left), load(others.lefts + i, lanes));
    const Vector height = hn::Min(splat(box.bottom), load(others.bottoms + i, lanes)) - top;
    const Vector width = hn::Min(splat(box.right), load(others.rights + i, lanes)) - left;
    // The choice also keeps the compiler from fusing this product with the subtraction below, which
    // would move an overlap that equals the limit to one side of it.
    const Vector shared = hn::IfThenElseZero(hn::And(height > zero, width > zero), height * width);
    const Vector united = load(others.areas + i, lanes) + splat(box.area) - shared;
    if (!hn::AllFalse(kFloats, hn::And(shared > zero, shared / united > splat(limit)))) return true;
  }
  return false;
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
