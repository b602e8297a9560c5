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
#if defined(STEPDOWN_CPU_INTEGER_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_INTEGER_PRODUCTS_INL
#undef STEPDOWN_CPU_INTEGER_PRODUCTS_INL
#else
#define STEPDOWN_CPU_INTEGER_PRODUCTS_INL
#endif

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

// For the vector of terms that starts at `first_word`: writes them widened, and lists the outliers.
HWY_INLINE void set_outliers_aside(Bytes x, std::int32_t centre, Size first_word, IntegerRow& row) {
  const Shorts wide_centres = hn::Set(kShorts, static_cast<std::int16_t>(centre));
  const Words words = hn::BitCast(kWords, x);
  hn::StoreU(even_bytes(words) - wide_centres, kShorts, row.even_terms + 2 * first_word);
  hn::StoreU(odd_bytes(words) - wide_centres, kShorts, row.odd_terms + 2 * first_word);

  auto outliers = find_outliers(x, hn::Set(kBytes, static_cast<std::uint8_t>(centre)));
  while (!hn::AllFalse(kWords, outliers)) {
    const Size lane = hn::FindFirstTrue(kWords, outliers);
    row.outliers[row.outlier_count++] = static_cast<std::int32_t>(first_word + lane);
    std::fill_n(row.terms + (first_word + lane) * kTermsPerWord, kTermsPerWord, 0);
    outliers = hn::AndNot(hn::FirstN(kWords, static_cast<std::size_t>(lane + 1)), outliers);
  }
}
#endif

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
#if STEPDOWN_CPU_HAS_AVX
    if (!Dot::kSumsInWords) set_outliers_aside(bytes, centre, k / kTermsPerWord, row);
#endif
  }
  const auto total = static_cast<Size>(hn::GetLane(hn::SumOfLanes(longs, sums)));
  const Size sum = total - centre * round_up(depth, kVectorBytes);
  row.shifted_sum = static_cast<std::int32_t>(sum * kLoadedWeightShift);
}

// ---- The product ----

#if STEPDOWN_CPU_HAS_AVX
template <Size Strips>
HWY_INLINE void add_outliers(const IntegerRow& row, const std::uint8_t* strips, Size strip_bytes,
                             Words* sums) {
  for (const std::int32_t word : std::span(row.outliers, row.outlier_count)) {
    const Widened::Factor terms = Widened::terms(row, word);
    for (Size s = 0; s < Strips; ++s) {
      const Widened::Factor weights = Widened::weights(strips + s * strip_bytes, word);
      sums[s] = Widened::add_products(sums[s], weights, terms);
    }
  }
}
#endif

// From a tile's raw sums, [rows][Strips], to real numbers.
template <class Dot, Size Strips>
HWY_NOINLINE void finish_tile(const IntegerProduct& given, Range rows, Size first_strip,
                              Words* sums) {
  const IntegerProduct product = given;  // A copy, which no store can change.
  const std::uint8_t* strips = product.strips + first_strip * product.strip_bytes;
#if STEPDOWN_CPU_HAS_AVX
  if constexpr (std::is_same_v<Dot, InShorts>) {
    for (Size r = 0; r < rows.size(); ++r)
      add_outliers<Strips>(product.rows[rows.begin + r], strips, product.strip_bytes,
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

template <class Dot, Size... Index>
constexpr auto integer_tiles_by_height(std::integer_sequence<Size, Index...> /*unused*/) {
  return std::array{multiply_integer_tile<Dot, Index + 1, kMaxVectors>...};
}

template <class Dot>
void multiply_integers(const IntegerProduct& product) {
  constexpr Size kMaxHeight = Dot::kMaxHeight;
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
constexpr IntegerKernels kIntegerKernels{
    .has_vnni = true, .prepare_row = prepare_row<Dot>, .multiply = multiply_integers<Dot>};

#if STEPDOWN_CPU_HAS_AVX
inline void multiply_without_vnni(const IntegerProduct& product) {
  Size outliers = 0;
  for (const IntegerRow& row : product.rows) outliers += row.outlier_count;
  const bool has_many = outliers * kWordsPerOutlier > product.words * std::ssize(product.rows);
  const auto multiply_all = has_many ? multiply_integers<Widened> : multiply_integers<InShorts>;
  multiply_all(product);
}

template <>
inline constexpr IntegerKernels kIntegerKernels<InShorts>{
    .has_vnni = false, .prepare_row = prepare_row<InShorts>, .multiply = multiply_without_vnni};
#endif

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
