// The ways in which a CPU multiplies bytes. Each is a `Dot`, which adds the products of a word of
// terms with a vector of words of weights to a vector of sums. The terms are signed, unless
// its name says otherwise.
//
// A Dot takes `kStep` words at a time, and has registers for a tile of `kMaxHeight` rows. Unless it
// `kSumsInWords`, it adds some products in 16 bits first.
#if defined(STEPDOWN_CPU_BYTE_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_BYTE_DOTS_INL
#undef STEPDOWN_CPU_BYTE_DOTS_INL
#else
#define STEPDOWN_CPU_BYTE_DOTS_INL
#endif

#include <cstring>

#include "plugins/cpu/kernels/vectors-inl.hpp"

#if STEPDOWN_CPU_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Floats> kWords;
using Words = hn::Vec<decltype(kWords)>;

inline constexpr hn::Repartition<std::int16_t, Floats> kShorts;
using Shorts = hn::Vec<decltype(kShorts)>;

inline constexpr hn::Repartition<std::uint8_t, Floats> kBytes;
using Bytes = hn::Vec<decltype(kBytes)>;

inline constexpr Size kWordStride = kLanes * kTermsPerWord;  // In a strip.

HWY_INLINE Words load_words(const std::uint8_t* strip, Size word) {
  return hn::BitCast(kWords, hn::LoadU(kBytes, strip + word * kWordStride));
}

HWY_INLINE Words splat_word(const void* row, Size word) {
  std::int32_t terms = 0;
  std::memcpy(&terms, static_cast<const std::byte*>(row) + word * sizeof terms, sizeof terms);
  return hn::Set(kWords, terms);
}

#if STEPDOWN_CPU_HAS_AVX

// ---- x86, whose weights are unsigned ----

// By how much a weight, as a Dot loads it from a strip, exceeds the true one.
inline constexpr std::int32_t kLoadedWeightShift = kWeightShift;

// Each adds two neighbouring products, into a lane that is twice as wide.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE Shorts multiply_bytes(Words unsigned_bytes, Words signed_bytes) {
  return Shorts{_mm512_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
}
HWY_INLINE Words multiply_shorts(Shorts a, Shorts b) {
  return Words{_mm512_madd_epi16(a.raw, b.raw)};
}
#else
HWY_INLINE Shorts multiply_bytes(Words unsigned_bytes, Words signed_bytes) {
  return Shorts{_mm256_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
}
HWY_INLINE Words multiply_shorts(Shorts a, Shorts b) {
  return Words{_mm256_madd_epi16(a.raw, b.raw)};
}
#endif

HWY_INLINE Words add_halves(Shorts sums) { return multiply_shorts(sums, hn::Set(kShorts, 1)); }

HWY_INLINE Shorts even_bytes(Words words) {
  return hn::And(hn::BitCast(kShorts, words), hn::Set(kShorts, UINT8_MAX));
}

HWY_INLINE Shorts odd_bytes(Words words) {
  const hn::Repartition<std::uint16_t, Floats> pairs;
  return hn::BitCast(kShorts, hn::ShiftRight<8>(hn::BitCast(pairs, words)));
}

HWY_INLINE Words accumulate(Words sum, Words addend) {
#if HWY_COMPILER_MSVC
  return sum + addend;
#else
  // Given the intrinsic, GCC 12 keeps two copies of each sum, and runs out of registers.
  asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(addend.raw));
  return sum;
#endif
}

HWY_INLINE Shorts accumulate(Shorts sum, Shorts addend) {
#if HWY_COMPILER_MSVC
  return sum + addend;
#else
  // Given the intrinsic, GCC 12 puts off all the additions, and spills their addends.
  asm("vpaddw %1, %0, %0" : "+v"(sum.raw) : "v"(addend.raw));
  return sum;
#endif
}

struct InShorts {
  static constexpr bool kSumsInWords = false;
  static constexpr Size kStep = kWordsPerPair;
  static constexpr Size kMaxHeight = 4;
  struct Factor {
    Words first;
    Words second;
  };

  static HWY_INLINE Factor weights(const std::uint8_t* strip, Size word) {
    return {load_words(strip, word), load_words(strip, word + 1)};
  }
  static HWY_INLINE Factor terms(const IntegerRow& row, Size word) {
    return {splat_word(row.terms, word), splat_word(row.terms, word + 1)};
  }
  static HWY_INLINE Words add_products(Words sum, const Factor& w, const Factor& x) {
    const Shorts fours = multiply_bytes(w.first, x.first) + multiply_bytes(w.second, x.second);
    return accumulate(sum, add_halves(fours));
  }
};

// For rows whose zero point is 0, as after a ReLU. Here the terms are the unsigned factor, and the
// weights the signed one, so terms can be twice as large before a 16-bit sum overflows.
struct UnsignedTerms : InShorts {
  static HWY_INLINE Factor weights(const std::uint8_t* strip, Size word) {
    const Words top_bits = hn::BitCast(kWords, hn::Set(kBytes, kWeightShift));
    return {hn::Xor(load_words(strip, word), top_bits),
            hn::Xor(load_words(strip, word + 1), top_bits)};
  }
};

struct UnsignedInFours : UnsignedTerms {
  static HWY_INLINE Words add_products(Words sum, const Factor& w, const Factor& x) {
    return InShorts::add_products(sum, x, w);
  }
};

struct UnsignedInTwos : UnsignedTerms {
  static HWY_INLINE Words add_products(Words sum, const Factor& w, const Factor& x) {
    sum = accumulate(sum, add_halves(multiply_bytes(x.first, w.first)));
    return accumulate(sum, add_halves(multiply_bytes(x.second, w.second)));
  }
};

struct Widened {
  static constexpr bool kSumsInWords = false;
  static constexpr Size kStep = 1;
  static constexpr Size kMaxHeight = 4;
  struct Factor {
    Shorts even;
    Shorts odd;
  };

  static HWY_INLINE Factor weights(const std::uint8_t* strip, Size word) {
    const Words words = load_words(strip, word);
    return {even_bytes(words), odd_bytes(words)};
  }
  static HWY_INLINE Factor terms(const IntegerRow& row, Size word) {
    return {hn::BitCast(kShorts, splat_word(row.even_terms, word)),
            hn::BitCast(kShorts, splat_word(row.odd_terms, word))};
  }
  static HWY_INLINE Words add_products(Words sum, const Factor& w, const Factor& x) {
    sum = accumulate(sum, multiply_shorts(w.even, x.even));
    return accumulate(sum, multiply_shorts(w.odd, x.odd));
  }
};

#if HWY_TARGET == HWY_AVX3
struct WithVnni {
  static constexpr bool kSumsInWords = true;
  static constexpr Size kStep = 1;
  static constexpr Size kMaxHeight = 6;
  using Factor = Words;

  static HWY_INLINE Factor weights(const std::uint8_t* strip, Size word) {
    return load_words(strip, word);
  }
  static HWY_INLINE Factor terms(const IntegerRow& row, Size word) {
    return splat_word(row.terms, word);
  }
  static HWY_INLINE Words add_products(Words sum, Factor w, Factor x) {
#if HWY_COMPILER_MSVC
    return Words{_mm512_dpbusd_epi32(sum.raw, w.raw, x.raw)};
#else
    // The intrinsic would need all its callers compiled for VNNI.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(w.raw), "v"(x.raw));
    return sum;
#endif
  }
};
#endif

#else

// ---- Arm, whose weights are signed ----

inline constexpr std::int32_t kLoadedWeightShift = 0;

HWY_INLINE Words accumulate(Words sum, Words addend) { return sum + addend; }

struct SignedWords {
  static constexpr bool kSumsInWords = true;
  static constexpr Size kStep = 1;
  using Factor = Words;

  // Flipping a byte's top bit takes kWeightShift off.
  static HWY_INLINE Factor weights(const std::uint8_t* strip, Size word) {
    return hn::Xor(load_words(strip, word), hn::BitCast(kWords, hn::Set(kBytes, kWeightShift)));
  }
  static HWY_INLINE Factor terms(const IntegerRow& row, Size word) {
    return splat_word(row.terms, word);
  }
};

// For any 64-bit Arm. The weights are sorted by term and widened, which the compiler does once for
// all the rows of a tile. Then each term is one multiply-add.
struct WithLongMultiplies : SignedWords {
  static constexpr Size kMaxHeight = 4;

  static HWY_INLINE Words add_products(Words sum, Factor w, Factor x) {
    const uint8x16_t by_term{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const int8x16_t weights = vqtbl1q_s8(vreinterpretq_s8_s32(w.raw), by_term);
    const int16x8_t first_two = vmovl_s8(vget_low_s8(weights));
    const int16x8_t last_two = vmovl_high_s8(weights);
    const int16x8_t terms = vmovl_s8(vget_low_s8(vreinterpretq_s8_s32(x.raw)));
    sum.raw = vmlal_laneq_s16(sum.raw, vget_low_s16(first_two), terms, 0);
    sum.raw = vmlal_high_laneq_s16(sum.raw, first_two, terms, 1);
    sum.raw = vmlal_laneq_s16(sum.raw, vget_low_s16(last_two), terms, 2);
    sum.raw = vmlal_high_laneq_s16(sum.raw, last_two, terms, 3);
    return sum;
  }
};

struct WithSdot : SignedWords {
  static constexpr Size kMaxHeight = 6;

  static HWY_INLINE Words add_products(Words sum, Factor w, Factor x) {
    // The intrinsic would need all its callers compiled for this extension.
    asm(STEPDOWN_CPU_ARM_EXTENSIONS "sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(w.raw), "w"(x.raw));
    return sum;
  }
};

#endif

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
