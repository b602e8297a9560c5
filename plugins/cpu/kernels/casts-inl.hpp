// The conversions that a compiler doesn't turn into good vector code by itself.
#if defined(STEPDOWN_CPU_CASTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_CASTS_INL
#undef STEPDOWN_CPU_CASTS_INL
#else
#define STEPDOWN_CPU_CASTS_INL
#endif

#include "common/numbers.hpp"
#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// x86 has instructions for these two. Highway's stand-ins for those don't keep infinities, so other
// CPUs convert one number at a time.
inline void widen_halves(const std::uint16_t* x, float* y, Size count) {
  Size i = 0;
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  const hn::Rebind<std::uint16_t, Floats> bits;
  const hn::Rebind<hwy::float16_t, Floats> halves;
  for (; i + kLanes <= count; i += kLanes)
    store(hn::PromoteTo(kFloats, hn::BitCast(halves, hn::LoadU(bits, x + i))), y + i);
#endif
  for (; i < count; ++i) y[i] = plugin::Float16{x[i]}.value();
}

inline void round_to_halves(const float* x, std::uint16_t* y, Size count) {
  Size i = 0;
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  const hn::Rebind<std::uint16_t, Floats> bits;
  const hn::Rebind<hwy::float16_t, Floats> halves;
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(hn::BitCast(bits, hn::DemoteTo(halves, load(x + i))), bits, y + i);
#endif
  for (; i < count; ++i) y[i] = plugin::Float16::from(x[i]).bits;
}

inline void truncate_to_bytes(const float* x, std::uint8_t* y, Size count) {
  const hn::RebindToSigned<Floats> words;
  const hn::Rebind<std::uint8_t, Floats> bytes;
  Size i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Vector value = load(x + i);
    const Vector fitting = hn::IfThenElseZero(value > splat(0), hn::Min(value, splat(UINT8_MAX)));
    hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(words, fitting)), bytes, y + i);
  }
  for (; i < count; ++i) y[i] = plugin::convert<std::uint8_t>(x[i]);
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
