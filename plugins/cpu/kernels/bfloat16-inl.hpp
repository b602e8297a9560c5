// Products whose factors are rounded to bfloat16, and whose sums stay float32.
//
// The instructions multiply two neighbouring terms at once, and add both products to one sum. Such
// a pair takes the room of one float. So the float32 kernels serve as they are, on factors of half
// the depth, given a `Dot` that multiplies pairs. A Dot here also rounds two vectors into one.
#if defined(STEPDOWN_CPU_BFLOAT16_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_BFLOAT16_INL
#undef STEPDOWN_CPU_BFLOAT16_INL
#else
#define STEPDOWN_CPU_BFLOAT16_INL
#endif

#include <cstring>

#include "plugins/cpu/kernels/products-inl.hpp"
#include "plugins/cpu/kernels/single_row-inl.hpp"

#if STEPDOWN_CPU_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

inline constexpr hn::RebindToUnsigned<Floats> kFloatBits;
inline constexpr hn::Repartition<std::uint16_t, Floats> kHalves;

// A bfloat16 is the upper half of a float.
HWY_INLINE auto upper_halves(hn::Vec<decltype(kFloatBits)> bits) {
  return hn::And(bits, hn::Set(kFloatBits, 0xffff0000));
}

// To nearest, ties to even: adding just under a half carries into the upper half if the lower is
// above a half, and adding a half also if it is a tie. A NaN would carry into its sign, or be cut
// down to an infinity, so it is replaced.
HWY_INLINE auto rounded_bits(Vector x) {
  const auto bits = hn::BitCast(kFloatBits, hn::IfThenElse(hn::Eq(x, x), x, splat(NAN)));
  const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kFloatBits, 1));
  return upper_halves(bits + hn::Set(kFloatBits, 0x7fff) + is_odd);
}

// ---- The ways to multiply pairs ----

// With float32 instructions, and so more slowly than in float32. It shows on any CPU what the
// rounding does to a model.
struct EmulatedPairs {
  static HWY_INLINE Vector round(Vector first, Vector second) {
    const auto halves = hn::ConcatOdd(kHalves, hn::BitCast(kHalves, rounded_bits(second)),
                                      hn::BitCast(kHalves, rounded_bits(first)));
    return hn::BitCast(kFloats, halves);
  }
  static HWY_INLINE Vector add_products(Vector sum, Vector x, Vector weights) {
    sum = hn::MulAdd(second_of(x), second_of(weights), sum);
    return hn::MulAdd(first_of(x), first_of(weights), sum);
  }

 private:
  static HWY_INLINE Vector first_of(Vector pairs) {
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kFloatBits, pairs)));
  }
  static HWY_INLINE Vector second_of(Vector pairs) {
    return hn::BitCast(kFloats, upper_halves(hn::BitCast(kFloatBits, pairs)));
  }
};

// In assembly, since the intrinsics would need all their callers compiled for the extension. Both
// CPUs round as `rounded_bits` does, and multiply a subnormal number as 0.
#if HWY_TARGET == HWY_AVX3 && !HWY_COMPILER_MSVC
struct NativePairs {
  // The operand that is written first fills the result's lower half.
  static HWY_INLINE Vector round(Vector first, Vector second) {
    Vector pairs;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(first.raw), "v"(second.raw));
    return pairs;
  }
  static HWY_INLINE Vector add_products(Vector sum, Vector x, Vector weights) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
    return sum;
  }
};
#elif HWY_ARCH_ARM_A64
struct NativePairs {
  static HWY_INLINE Vector round(Vector first, Vector second) {
    Vector pairs;
    asm(STEPDOWN_CPU_ARM_EXTENSIONS "bfcvtn %0.4h, %1.4s\n\tbfcvtn2 %0.8h, %2.4s"
        : "=&w"(pairs.raw)
        : "w"(first.raw), "w"(second.raw));
    return pairs;
  }
  static HWY_INLINE Vector add_products(Vector sum, Vector x, Vector weights) {
    asm(STEPDOWN_CPU_ARM_EXTENSIONS "bfdot %0.4s, %1.8h, %2.8h"
        : "+w"(sum.raw)
        : "w"(x.raw), "w"(weights.raw));
    return sum;
  }
};
#endif

// ---- The factors ----

// A segment may start in the middle of a pair. What is written past its end is zeros, which the
// next segment writes over.
template <class Dot>
void round_rows(std::span<const float* const> rows, std::span<const Segment> segments, float* pairs,
                Size stride) {
  constexpr Size kTermBytes = sizeof(std::uint16_t);
  const hn::Repartition<std::uint8_t, Floats> bytes;
  for (const float* row : rows) {
    auto* to = reinterpret_cast<std::uint8_t*>(pairs);
    for (const auto [offset, length] : segments) {
      const float* from = row + offset;
      for (Size k = 0; k < length; k += 2 * kLanes) {
        const Size left = length - k;
        const Vector first = load(from + k, left);
        const Vector second = left > kLanes ? load(from + k + kLanes, left - kLanes) : splat(0);
        hn::StoreU(hn::BitCast(bytes, Dot::round(first, second)), bytes, to + k * kTermBytes);
      }
      to += length * kTermBytes;
    }
    std::memset(to, 0, kTermBytes);  // It completes the last pair, if the depth is odd.
    pairs += stride;
  }
}

inline void round_panel(const float* panel, Size depth, Size width, float* pairs) {
  for (Size k = 0; k < depth; k += 2) {
    for (Size column = 0; column < width; column += kLanes) {
      const Vector first = load(panel + k * width + column);
      const Vector second = k + 1 < depth ? load(panel + (k + 1) * width + column) : splat(0);
      const auto both = hn::Or(hn::ShiftRight<16>(rounded_bits(first)), rounded_bits(second));
      store(hn::BitCast(kFloats, both), pairs + k / 2 * width + column);
    }
  }
}

template <class Dot>
constexpr Bfloat16Kernels kBfloat16Kernels{.round_rows = round_rows<Dot>,
                                           .round_panel = round_panel,
                                           .multiply = multiply<Dot>,
                                           .multiply_row = multiply_row<Dot>};

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
