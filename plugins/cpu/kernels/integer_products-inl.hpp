// Products of uint8 rows and int8 weights, summed exactly in 32 bits. As in products-inl.hpp, a
// tile of the result stays in registers. Each step multiplies a word of each row, which holds four
// terms, into a vector of columns.
//
// The instructions take one factor unsigned and the other signed. Here the weights are made
// unsigned, by adding 128, and the rows signed, by taking off a centre. Both shifts are undone at
// the end, from the sums of each row and of each column.
//
// Why that way round: without VNNI, two neighbouring products are first added in 16 bits, which
// saturates unless the two signed terms add up to at most 128 in size. Weights often break that
// rule, but real activations lie so near their zero point that only about one pair in a thousand
// does. Such a word is an outlier: it is clipped, and the rest is added in a step of its own.
#if defined(STEPDOWN_CPU_INTEGER_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_INTEGER_PRODUCTS_INL
#undef STEPDOWN_CPU_INTEGER_PRODUCTS_INL
#else
#define STEPDOWN_CPU_INTEGER_PRODUCTS_INL
#endif

#include <cstring>

#include "plugins/cpu/kernels/products-inl.hpp"

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Floats> kWords;
using Words = hn::Vec<decltype(kWords)>;

// Each of these adds four products of bytes to each lane.

struct InPairs {
  static constexpr bool kSaturates = true;

  static HWY_INLINE Words add_products(Words sum, Words weights, Words terms) {
#if HWY_TARGET == HWY_AVX3
    const auto pairs = _mm512_maddubs_epi16(weights.raw, terms.raw);
    const Words quads{_mm512_madd_epi16(pairs, _mm512_set1_epi16(1))};
#else
    const auto pairs = _mm256_maddubs_epi16(weights.raw, terms.raw);
    const Words quads{_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))};
#endif
#if HWY_COMPILER_MSVC
    return sum + quads;
#else
    // Given the intrinsic, GCC 12 keeps two copies of each sum, and runs out of registers.
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(quads.raw));
    return sum;
#endif
  }
};

#if HWY_TARGET == HWY_AVX3
struct WithVnni {
  static constexpr bool kSaturates = false;

  static HWY_INLINE Words add_products(Words sum, Words weights, Words terms) {
#if HWY_COMPILER_MSVC
    return Words{_mm512_dpbusd_epi32(sum.raw, weights.raw, terms.raw)};
#else
    // The intrinsic would need all its callers compiled for VNNI.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(terms.raw));
    return sum;
#endif
  }
};
#endif

// ---- The rows ----

// No two terms within this bound saturate.
inline constexpr std::int32_t kSafeTerm = 64;

// Near the zero point, but so that what is clipped off a term fits in an int8.
template <class Dot>
std::int32_t centre_for(std::int32_t zero_point) {
  return Dot::kSaturates ? std::clamp(zero_point, kSafeTerm, UINT8_MAX - kSafeTerm) : 128;
}

inline constexpr hn::Repartition<std::uint8_t, Floats> kBytes;
using Bytes = hn::Vec<decltype(kBytes)>;

// For each word: whether one of its two pairs would saturate, or has a term that is no int8.
HWY_INLINE auto find_outliers(Bytes x, std::int32_t centre) {
  const hn::Repartition<std::uint16_t, Floats> pairs;
  const hn::Repartition<std::int16_t, Floats> terms;
  const auto splat_term = [&](std::int32_t value)
                              HWY_ATTR { return hn::Set(terms, static_cast<std::int16_t>(value)); };
  const auto both = hn::BitCast(pairs, x);
  const auto first =
      hn::BitCast(terms, hn::And(both, hn::Set(pairs, UINT8_MAX))) - splat_term(centre);
  const auto second = hn::BitCast(terms, hn::ShiftRight<8>(both)) - splat_term(centre);
  const auto saturates = hn::Abs(first + second) > splat_term(2 * kSafeTerm);
  const auto overflows = hn::Max(hn::Abs(first), hn::Abs(second)) > splat_term(INT8_MAX);
  const auto is_unsafe = hn::VecFromMask(terms, hn::Or(saturates, overflows));
  return hn::BitCast(kWords, is_unsafe) != hn::Zero(kWords);
}

// `x` has this word's bytes.
inline void clip_word(const std::uint8_t* x, Size word, std::int32_t centre, IntegerRow& row) {
  Outlier outlier{.word = static_cast<std::int32_t>(word), .rest = {}};
  for (Size k = 0; k < kTermsPerWord; ++k) {
    const std::int32_t term = x[k] - centre;
    const std::int32_t clipped = std::clamp(term, -kSafeTerm, kSafeTerm);
    row.terms[word * kTermsPerWord + k] = static_cast<std::int8_t>(clipped);
    outlier.rest[k] = static_cast<std::int8_t>(term - clipped);
  }
  row.outliers[row.outlier_count++] = outlier;
}

template <class Dot>
void prepare_row(const std::uint8_t* x, Size depth, std::int32_t zero_point, IntegerRow& row) {
  constexpr Size kVectorBytes = kLanes * kTermsPerWord;
  const hn::Repartition<std::uint64_t, Floats> longs;
  const std::int32_t centre = centre_for<Dot>(zero_point);
  const Bytes centres = hn::Set(kBytes, static_cast<std::uint8_t>(centre));
  auto* terms = reinterpret_cast<std::uint8_t*>(row.terms);
  auto sums = hn::Zero(longs);
  row.outlier_count = 0;

  std::array<std::uint8_t, kVectorBytes> tail{};
  for (Size k = 0; k < depth; k += kVectorBytes) {
    const std::uint8_t* from = x + k;
    if (depth - k < kVectorBytes) {
      hn::StoreU(centres, kBytes, tail.data());  // Those past the end become terms of 0.
      std::copy(from, x + depth, tail.begin());
      from = tail.data();
    }
    const Bytes bytes = hn::LoadU(kBytes, from);
    hn::StoreU(bytes - centres, kBytes, terms + k);
    sums += hn::SumsOf8(bytes);
    if (!Dot::kSaturates) continue;

    auto outliers = find_outliers(bytes, centre);
    while (!hn::AllFalse(kWords, outliers)) {
      const Size lane = hn::FindFirstTrue(kWords, outliers);
      clip_word(from + lane * kTermsPerWord, k / kTermsPerWord + lane, centre, row);
      outliers = hn::AndNot(hn::FirstN(kWords, static_cast<std::size_t>(lane + 1)), outliers);
    }
  }
  const auto total = static_cast<Size>(hn::GetLane(hn::SumOfLanes(longs, sums)));
  const Size sum = total - centre * round_up(depth, kVectorBytes);
  row.shifted_sum = static_cast<std::int32_t>(sum * kWeightShift);
}

// ---- The product ----

inline constexpr Size kWordStride = kLanes * kTermsPerWord;  // In a strip.

HWY_INLINE Words load_words(const std::uint8_t* from) {
  return hn::BitCast(kWords, hn::LoadU(kBytes, from));
}

HWY_INLINE Words splat_word(const std::int8_t* terms) {
  std::int32_t word = 0;
  std::memcpy(&word, terms, sizeof word);
  return hn::Set(kWords, word);
}

// The rest of a word may be large, so it comes as every other term, twice.
template <class Dot, Size Strips>
HWY_INLINE void add_outlier(const Outlier& outlier, const std::uint8_t* strips, Size strip_bytes,
                            Words* sums) {
  const Words even_terms = hn::Set(kWords, 0x00ff00ff);
  const Words rest = splat_word(outlier.rest.data());
  for (Size s = 0; s < Strips; ++s) {
    const Words weights = load_words(strips + s * strip_bytes + outlier.word * kWordStride);
    sums[s] = Dot::add_products(sums[s], weights, hn::And(even_terms, rest));
    sums[s] = Dot::add_products(sums[s], weights, hn::AndNot(even_terms, rest));
  }
}

// From a tile's raw sums, [rows][Strips], to real numbers.
template <class Dot, Size Strips>
HWY_NOINLINE void finish_tile(const IntegerProduct& given, Range rows, Size first_strip,
                              Words* sums) {
  const IntegerProduct product = given;  // A copy, which no store can change.
  const std::uint8_t* strips = product.strips + first_strip * product.strip_bytes;
  for (Size r = 0; r < rows.size(); ++r) {
    const IntegerRow& row = product.rows[rows.begin + r];
    for (const Outlier& outlier : std::span(row.outliers, row.outlier_count))
      add_outlier<Dot, Strips>(outlier, strips, product.strip_bytes, sums + r * Strips);
  }

  const Words shift = hn::Set(kWords, centre_for<Dot>(product.zero_point) - product.zero_point);
  for (Size s = 0; s < Strips; ++s) {
    const Size column = (first_strip + s) * kLanes;
    const Size lanes = product.columns - column;
    if (lanes <= 0) return;
    const Words weight_sums =
        load_words(strips + s * product.strip_bytes + product.words * kWordStride);
    const Words for_centre = weight_sums * shift;
    const Vector scale = load(product.scale + column, lanes);
    const Vector bias = load(product.bias + column, lanes);
    for (Size r = 0; r < rows.size(); ++r) {
      const Words for_weights = hn::Set(kWords, product.rows[rows.begin + r].shifted_sum);
      const Words exact = sums[r * Strips + s] + for_centre - for_weights;
      const Size offset = (rows.begin + r) * product.out_stride + column;
      Vector real = hn::MulAdd(hn::ConvertTo(kFloats, exact), scale, bias);
      if (product.residual != nullptr) real += load(product.residual + offset, lanes);
      store(real, product.out + offset, lanes);
    }
  }
}

// All loops over the tile must be unrolled, or its sums would lie in memory.
template <class Dot, Size Rows, Size Strips>
void multiply_integer_tile(const IntegerProduct& product, Size first_row, Size first_strip) {
  const Size words = product.words;
  const Size strip_bytes = product.strip_bytes;
  const std::uint8_t* strips = product.strips + first_strip * strip_bytes;
  const std::int8_t* terms[Rows];
  Words sums[Rows][Strips];
#pragma GCC unroll 8
  for (Size r = 0; r < Rows; ++r) {
    terms[r] = product.rows[first_row + r].terms;
#pragma GCC unroll 8
    for (Size s = 0; s < Strips; ++s) sums[r][s] = hn::Zero(kWords);
  }

  for (Size k = 0; k < words; ++k) {
    Words weights[Strips];
#pragma GCC unroll 8
    for (Size s = 0; s < Strips; ++s)
      weights[s] = load_words(strips + s * strip_bytes + k * kWordStride);
#pragma GCC unroll 8
    for (Size r = 0; r < Rows; ++r) {
      const Words word = splat_word(terms[r] + k * kTermsPerWord);
#pragma GCC unroll 8
      for (Size s = 0; s < Strips; ++s)
        sums[r][s] = Dot::add_products(sums[r][s], weights[s], word);
    }
  }

  Words stored[Rows * Strips];
#pragma GCC unroll 8
  for (Size r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
    for (Size s = 0; s < Strips; ++s) stored[r * Strips + s] = sums[r][s];
  }
  finish_tile<Dot, Strips>(product, {first_row, first_row + Rows}, first_strip, stored);
}

template <class Dot, Size... Index>
constexpr auto integer_tiles_by_height(std::integer_sequence<Size, Index...> /*unused*/) {
  return std::array{multiply_integer_tile<Dot, Index + 1, kMaxVectors>...};
}

template <class Dot>
void multiply_integers(const IntegerProduct& product) {
  // On AVX2, a sixth row would leave no register for a product on its way into its sum.
  constexpr Size kMaxHeight = HWY_TARGET == HWY_AVX3 ? 6 : 5;
  static constexpr auto kTiles =
      integer_tiles_by_height<Dot>(std::make_integer_sequence<Size, kMaxHeight>());
  const Size strips = round_up(ceil_div(product.columns, kLanes), kMaxVectors);
  const Size rows = std::ssize(product.rows);
  const Size tiles = ceil_div(rows, kMaxHeight);
  const Size low_height = rows / tiles;
  const Size higher_tiles = rows % tiles;

  Size strip = 0;
  for (; rows == 1 && strip + kRowVectors <= strips; strip += kRowVectors)
    multiply_integer_tile<Dot, 1, kRowVectors>(product, 0, strip);
  for (; strip < strips; strip += kMaxVectors) {
    Size row = 0;
    for (Size tile = 0; tile < tiles; ++tile) {
      const Size height = tile < higher_tiles ? low_height + 1 : low_height;
      kTiles[height - 1](product, row, strip);
      row += height;
    }
  }
}

template <class Dot>
constexpr IntegerKernels kIntegerKernels{.has_vnni = !Dot::kSaturates,
                                         .prepare_row = prepare_row<Dot>,
                                         .multiply = multiply_integers<Dot>};

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
