// Around the products of 8-bit integers: packing their weights, and making their sums exact.
#if defined(STEPDOWN_CPU_STRIPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_STRIPS_INL
#undef STEPDOWN_CPU_STRIPS_INL
#else
#define STEPDOWN_CPU_STRIPS_INL
#endif

#include <cstring>

#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Floats> kInt32s;
using Int32s = hn::Vec<decltype(kInt32s)>;

// One term of a strip's columns, as unsigned numbers. Those past the matrix are 0.
HWY_INLINE Int32s load_shifted_weights(const ByteMatrix& matrix, Size term, Size column) {
  const hn::Rebind<std::uint8_t, Floats> bytes;
  if (term >= matrix.depth || column >= matrix.columns) return hn::Zero(kInt32s);
  const std::uint8_t* from = matrix.bytes + term * matrix.columns + column;
  const Int32s flip = hn::Set(kInt32s, matrix.is_signed ? kWeightShift : 0);
  if (HWY_LIKELY(column + kLanes <= matrix.columns))
    return hn::Xor(hn::PromoteTo(kInt32s, hn::LoadU(bytes, from)), flip);

  std::array<std::uint8_t, kLanes> tail;
  tail.fill(matrix.is_signed ? kWeightShift : 0);
  std::copy(from, from + (matrix.columns - column), tail.begin());
  return hn::Xor(hn::PromoteTo(kInt32s, hn::LoadU(bytes, tail.data())), flip);
}

// A few words of each strip at a time, so that the matrix is read nearly in order.
inline void pack_strips(const ByteMatrix& given, const StripLayout& layout, Range strips,
                        std::uint8_t* packed) {
  const ByteMatrix matrix = given;  // Copies, which no store can change.
  const Size words = layout.words;
  const Size strip_bytes = layout.strip_bytes;
  constexpr Size kWordsAtOnce = 4;
  for (Size first = 0; first < words; first += kWordsAtOnce) {
    for (Size strip = strips.begin; strip < strips.end; ++strip) {
      auto* to = reinterpret_cast<std::int32_t*>(packed + strip * strip_bytes);
      std::int32_t* sums = to + words * kLanes;
      const auto all_shifts = static_cast<std::int32_t>(kWeightShift * matrix.depth);
      Int32s sum = first == 0 ? hn::Set(kInt32s, -all_shifts) : hn::LoadU(kInt32s, sums);
      for (Size word = first; word < std::min(first + kWordsAtOnce, words); ++word) {
        Int32s terms[kTermsPerWord];
#pragma GCC unroll 4
        for (Size i = 0; i < kTermsPerWord; ++i)
          terms[i] = load_shifted_weights(matrix, word * kTermsPerWord + i, strip * kLanes);
        sum += (terms[0] + terms[1]) + (terms[2] + terms[3]);
        const Int32s low = hn::Or(terms[0], hn::ShiftLeft<8>(terms[1]));
        const Int32s high = hn::Or(hn::ShiftLeft<16>(terms[2]), hn::ShiftLeft<24>(terms[3]));
        hn::StoreU(hn::Or(low, high), kInt32s, to + word * kLanes);
      }
      hn::StoreU(sum, kInt32s, sums);
    }
  }
}

inline void add_exact_sums(const ExactSums& given) {
  const ExactSums how = given;
  const Int32s row_sum = hn::Set(kInt32s, how.row_sum);
  const Int32s zero_shift = hn::Set(kInt32s, how.zero_shift);
  Size i = 0;
  for (; i + kLanes <= how.count; i += kLanes) {
    const Int32s zeros = hn::LoadU(kInt32s, how.zero_points + i) - zero_shift;
    Int32s sums = hn::ConvertTo(kInt32s, load(how.sums + i)) - zeros * row_sum;
    if (!how.is_first) sums += hn::LoadU(kInt32s, how.out + i);
    hn::StoreU(sums, kInt32s, how.out + i);
  }
  for (; i < how.count; ++i) {
    const Size zero = how.zero_points[i] - how.zero_shift;
    const Size sum = static_cast<Size>(how.sums[i]) - zero * how.row_sum;
    how.out[i] = static_cast<std::int32_t>(how.is_first ? sum : sum + how.out[i]);
  }
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
