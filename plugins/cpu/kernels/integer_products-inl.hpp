// Products of uint8 rows and int8 weights, summed exactly in 32 bits. As in products-inl.hpp, a
// tile of the result stays in registers. Each step multiplies a word of each row, which holds four
// terms, into a vector of columns.
//
// x86's instructions take one factor unsigned and the other signed. Here the weights are made
// unsigned, by adding 128, and the rows signed, by taking off a centre. Both shifts are undone at
// the end, from the sums of each row and of each column. Arm's take both signed, so there the
// weights' shift is undone as they are loaded.
//
// Why that way round: without VNNI, four products are first added in 16 bits, two from each of two
// neighbouring words. That overflows if their positive terms, or their negative ones, add up to
// more than 128 in size. Weights often do. But real activations lie so near their zero point, which
// is then the centre, that fewer than one word in a hundred does. Such a word is an outlier: it
// counts as zeros, and is added afterwards, widened to 16 bits. Rows with many outliers are
// multiplied in that slower way throughout.
//
// After a ReLU the zero point is 0, and terms lie further from it. There the factors change roles,
// which lets four terms add up to 255. A row that passes that too often adds only two products in
// 16 bits.
#if defined(STEPDOWN_CPU_INTEGER_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_INTEGER_PRODUCTS_INL
#undef STEPDOWN_CPU_INTEGER_PRODUCTS_INL
#else
#define STEPDOWN_CPU_INTEGER_PRODUCTS_INL
#endif

#include <bit>

#include "plugins/cpu/kernels/byte_dots-inl.hpp"
#include "plugins/cpu/kernels/products-inl.hpp"

#if STEPDOWN_CPU_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// ---- The rows ----

template <class Dot>
std::int32_t centre_for(std::int32_t zero_point) {
  return Dot::kSumsInWords ? 128 : zero_point;
}

#if STEPDOWN_CPU_HAS_AVX
// For each word: whether a sum of it and its neighbour could overflow, or a term is no int8. A
// saturated difference keeps the sizes of the terms on one side of the centre. Those are added in
// twos, and then to the same two of the neighbouring word, just as InShorts adds their products.
HWY_INLINE auto find_outliers(Bytes x, Bytes centres) {
  const auto sums_of_four = [](Bytes sizes) HWY_ATTR {
    const Shorts twos = multiply_bytes(hn::BitCast(kWords, sizes), hn::Set(kWords, 0x01010101));
    return twos + hn::BitCast(kShorts, hn::Shuffle2301(hn::BitCast(kWords, twos)));
  };
  const Shorts positive = sums_of_four(hn::SaturatedSub(x, centres));
  const Shorts negative = sums_of_four(hn::SaturatedSub(centres, x));
  const auto is_unsafe = hn::Max(positive, negative) > hn::Set(kShorts, INT8_MAX);
  return hn::BitCast(kWords, hn::VecFromMask(kShorts, is_unsafe)) != hn::Zero(kWords);
}

// The same for unsigned terms, of which two or four are added.
HWY_INLINE auto find_unsigned_outliers(Bytes x, bool is_in_twos) {
  Shorts sums = multiply_bytes(hn::BitCast(kWords, x), hn::Set(kWords, 0x01010101));
  if (!is_in_twos) sums += hn::BitCast(kShorts, hn::Shuffle2301(hn::BitCast(kWords, sums)));
  const auto is_unsafe = sums > hn::Set(kShorts, UINT8_MAX);
  return hn::BitCast(kWords, hn::VecFromMask(kShorts, is_unsafe)) != hn::Zero(kWords);
}

inline bool is_better_in_twos(const std::uint8_t* x, Size depth) {
  // Adding in twos takes a third longer.
  constexpr Size kMinWordsPerOutlier = 3 * kWordsPerOutlier;
  Words minus_counts = hn::Zero(kWords);
  for (Size k = 0; k + kWordStride <= depth; k += kWordStride) {
    const auto outliers = find_unsigned_outliers(hn::LoadU(kBytes, x + k), false);
    minus_counts += hn::VecFromMask(kWords, outliers);
  }
  const Size count = -hn::GetLane(hn::SumOfLanes(kWords, minus_counts));
  return count * kMinWordsPerOutlier * kTermsPerWord > depth;
}

// For the vector of terms that starts at `first_word`: writes them widened, and lists the outliers.
HWY_INLINE void set_outliers_aside(Bytes x, std::int32_t centre, Size first_word, IntegerRow& row) {
  const Shorts wide_centres = hn::Set(kShorts, static_cast<std::int16_t>(centre));
  const Words words = hn::BitCast(kWords, x);
  hn::StoreU(even_bytes(words) - wide_centres, kShorts, row.even_terms + 2 * first_word);
  hn::StoreU(odd_bytes(words) - wide_centres, kShorts, row.odd_terms + 2 * first_word);

  const auto outliers = centre == 0
                            ? find_unsigned_outliers(x, row.is_in_twos)
                            : find_outliers(x, hn::Set(kBytes, static_cast<std::uint8_t>(centre)));
  std::uint64_t lanes = 0;
  hn::StoreMaskBits(kWords, outliers, reinterpret_cast<std::uint8_t*>(&lanes));
  for (; lanes != 0; lanes &= lanes - 1) {
    const Size word = first_word + std::countr_zero(lanes);
    row.outliers[row.outlier_count++] = static_cast<std::int32_t>(word);
    std::fill_n(row.terms + word * kTermsPerWord, kTermsPerWord, 0);
  }
}
#endif

template <class Dot>
void prepare_row(const std::uint8_t* x, Size depth, std::int32_t zero_point, IntegerRow& given) {
  IntegerRow row = given;  // A copy, which no store can change.
  constexpr Size kVectorBytes = kLanes * kTermsPerWord;
  const hn::Repartition<std::uint64_t, Floats> longs;
  const std::int32_t centre = centre_for<Dot>(zero_point);
  const Bytes centres = hn::Set(kBytes, static_cast<std::uint8_t>(centre));
  auto* terms = reinterpret_cast<std::uint8_t*>(row.terms);
  auto sums = hn::Zero(longs);
  row.outlier_count = 0;
#if STEPDOWN_CPU_HAS_AVX
  row.is_in_twos = !Dot::kSumsInWords && zero_point == 0 && is_better_in_twos(x, depth);
#endif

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
#if STEPDOWN_CPU_HAS_AVX
    if (!Dot::kSumsInWords) set_outliers_aside(bytes, centre, k / kTermsPerWord, row);
#endif
  }
  const auto total = static_cast<Size>(hn::GetLane(hn::SumOfLanes(longs, sums)));
  const Size sum = total - centre * round_up(depth, kVectorBytes);
  row.shifted_sum = static_cast<std::int32_t>(sum * kLoadedWeightShift);
  given = row;
}

// ---- The product ----

#if STEPDOWN_CPU_HAS_AVX
template <class Dot>
constexpr bool kTakesShiftedWeights = !std::is_base_of_v<UnsignedTerms, Dot>;

template <class Dot, Size Strips>
HWY_INLINE void add_outliers(const IntegerRow& row, const std::uint8_t* strips, Size strip_bytes,
                             Words* sums) {
  for (const std::int32_t word : std::span(row.outliers, row.outlier_count)) {
    const Widened::Factor terms = Widened::terms(row, word);
    for (Size s = 0; s < Strips; ++s) {
      Widened::Factor weights = Widened::weights(strips + s * strip_bytes, word);
      if constexpr (!kTakesShiftedWeights<Dot>) {
        weights.even -= hn::Set(kShorts, kWeightShift);
        weights.odd -= hn::Set(kShorts, kWeightShift);
      }
      sums[s] = Widened::add_products(sums[s], weights, terms);
    }
  }
}
#else
template <class Dot>
constexpr bool kTakesShiftedWeights = false;
#endif

// From a tile's raw sums, [rows][Strips], to real numbers.
template <class Dot, Size Strips>
HWY_NOINLINE void finish_tile(const IntegerProduct& given, Range rows, Size first_strip,
                              Words* sums) {
  const IntegerProduct product = given;  // A copy, which no store can change.
  const std::uint8_t* strips = product.strips + first_strip * product.strip_bytes;
#if STEPDOWN_CPU_HAS_AVX
  if constexpr (std::is_base_of_v<InShorts, Dot>) {
    for (Size r = 0; r < rows.size(); ++r)
      add_outliers<Dot, Strips>(product.rows[rows.begin + r], strips, product.strip_bytes,
                                sums + r * Strips);
  }
#endif

  const Words shift = hn::Set(kWords, centre_for<Dot>(product.zero_point) - product.zero_point);
  for (Size s = 0; s < Strips; ++s) {
    const Size column = (first_strip + s) * kLanes;
    const Size lanes = product.columns - column;
    if (lanes <= 0) return;
    const Words weight_sums = load_words(strips + s * product.strip_bytes, product.words);
    const Words for_centre = weight_sums * shift;
    const Vector scale = load(product.scale + column, lanes);
    const Vector bias = load(product.bias + column, lanes);
    for (Size r = 0; r < rows.size(); ++r) {
      Words exact = sums[r * Strips + s] + for_centre;
      if (kTakesShiftedWeights<Dot>)
        exact -= hn::Set(kWords, product.rows[rows.begin + r].shifted_sum);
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
  const IntegerRow* rows = &product.rows[first_row];
  Words sums[Rows][Strips];
#pragma GCC unroll 8
  for (Size r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
    for (Size s = 0; s < Strips; ++s) sums[r][s] = hn::Zero(kWords);
  }

  for (Size k = 0; k < words; k += Dot::kStep) {
    typename Dot::Factor weights[Strips];
#pragma GCC unroll 8
    for (Size s = 0; s < Strips; ++s) weights[s] = Dot::weights(strips + s * strip_bytes, k);
#pragma GCC unroll 8
    for (Size r = 0; r < Rows; ++r) {
      const typename Dot::Factor terms = Dot::terms(rows[r], k);
#pragma GCC unroll 8
      for (Size s = 0; s < Strips; ++s)
        sums[r][s] = Dot::add_products(sums[r][s], weights[s], terms);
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

using IntegerTile = void (*)(const IntegerProduct& product, Size first_row, Size first_strip);

// The kernels of one Dot.
struct IntegerTiles {
  IntegerTile of_one_row;                           // It takes kRowVectors strips.
  std::array<IntegerTile, kMaxTileRows> by_height;  // Less 1.
};

template <class Dot, Size... Index>
constexpr IntegerTiles integer_tiles(std::integer_sequence<Size, Index...> /*unused*/) {
  return {multiply_integer_tile<Dot, 1, kRowVectors>,
          {multiply_integer_tile<Dot, Index + 1, kMaxVectors>...}};
}

template <class Dot>
inline constexpr IntegerTiles kIntegerTiles =
    integer_tiles<Dot>(std::make_integer_sequence<Size, Dot::kMaxHeight>());

// The kernels that are the fastest for some rows.
template <class Dot>
HWY_INLINE const IntegerTiles& tiles_for([[maybe_unused]] const IntegerProduct& product,
                                         [[maybe_unused]] std::span<const IntegerRow> rows) {
#if STEPDOWN_CPU_HAS_AVX
  if constexpr (std::is_same_v<Dot, InShorts>) {
    Size outliers = 0;
    bool is_in_twos = false;
    for (const IntegerRow& row : rows) {
      outliers += row.outlier_count;
      is_in_twos = is_in_twos || row.is_in_twos;
    }
    if (outliers * kWordsPerOutlier > product.words * std::ssize(rows))
      return kIntegerTiles<Widened>;
    if (is_in_twos) return kIntegerTiles<UnsignedInTwos>;
    if (product.zero_point == 0) return kIntegerTiles<UnsignedInFours>;
  }
#endif
  return kIntegerTiles<Dot>;
}

template <class Dot>
void multiply_integers(const IntegerProduct& product) {
  const Size strips = round_up(ceil_div(product.columns, kLanes), kMaxVectors);
  const Size rows = std::ssize(product.rows);
  const Size tiles = ceil_div(rows, Dot::kMaxHeight);
  const Size low_height = rows / tiles;
  const Size higher_tiles = rows % tiles;

  Size strip = 0;
  for (; rows == 1 && strip + kRowVectors <= strips; strip += kRowVectors)
    tiles_for<Dot>(product, product.rows).of_one_row(product, 0, strip);
  for (; strip < strips; strip += kMaxVectors) {
    Size row = 0;
    for (Size tile = 0; tile < tiles; ++tile) {
      const Size height = tile < higher_tiles ? low_height + 1 : low_height;
      const IntegerTiles& kernels = tiles_for<Dot>(product, product.rows.subspan(row, height));
      kernels.by_height[height - 1](product, row, strip);
      row += height;
    }
  }
}

template <class Dot>
constexpr IntegerKernels kIntegerKernels{.sums_in_words = Dot::kSumsInWords,
                                         .prepare_row = prepare_row<Dot>,
                                         .multiply = multiply_integers<Dot>};

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
