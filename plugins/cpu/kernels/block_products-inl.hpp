// Products with strips of weights that are quantised in blocks. With one row on the left, the time
// goes on reading the weights, so several strips are read at once. With many, a strip stays in L1
// while the tiles of rows go by.
//
// A rounded row is multiplied in integers, a run at a time. The weights stay unsigned, as the
// instructions want them, and their zero point is taken off through the run's sum.
#if defined(STEPDOWN_CPU_BLOCK_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_BLOCK_PRODUCTS_INL
#undef STEPDOWN_CPU_BLOCK_PRODUCTS_INL
#else
#define STEPDOWN_CPU_BLOCK_PRODUCTS_INL
#endif

#include <bit>
#include <cstring>

#include "plugins/cpu/kernels/integer_products-inl.hpp"

#if STEPDOWN_CPU_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// Each row has a sum in integers and one in floats, and both stay in registers.
inline constexpr Size kRoundedTileRows = kHas32Registers ? 12 : 6;
// How many of a single row's strips are unrolled. With AVX-512, that row waits for memory. With
// narrower vectors it waits for the arithmetic, and unrolled strips share the broadcasts of its
// terms.
inline constexpr int kUnrolledStrips = HWY_TARGET == HWY_AVX3 ? 1 : kBlockStreams;
inline constexpr Size kWordsPerRun = RoundedRun::kTerms / kTermsPerWord;  // Of a row's.

HWY_INLINE Vector load_scales(const BlockStrips& weights, Size strip, Size block) {
  const Size first = (strip * weights.blocks + block) * kLanes;
  const auto widened = [&]<class Half>(const Half* scales) HWY_ATTR {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Half, Floats>(), scales + first));
  };
  if (weights.scale_format == ScaleFormat::kBfloat16)
    return widened(reinterpret_cast<const hwy::bfloat16_t*>(weights.scales));
  if (weights.scale_format == ScaleFormat::kFloat16)
    return widened(reinterpret_cast<const hwy::float16_t*>(weights.scales));
  return load(reinterpret_cast<const float*>(weights.scales) + first);
}

HWY_INLINE Vector load_zeros(const BlockStrips& weights, Size strip, Size block) {
  if (weights.zeros == nullptr) return splat(static_cast<float>(weights.default_zero));
  return load(weights.zeros + (strip * weights.blocks + block) * kLanes);
}

HWY_INLINE const std::uint8_t* numbers_of(const BlockStrips& weights, Size strip) {
  return weights.numbers + strip * weights.words() * kWordStride;
}

HWY_INLINE Words load_and_fetch_ahead(const std::uint8_t* strip, Size word) {
  const Size at = word * kWordStride;
  if (at % kCacheLineBytes == 0) prefetch_to_l1(strip + at + kBlockFetchBytes);
  return load_words(strip, word);
}

HWY_INLINE void finish_block_sum(const BlockProduct& product, Size row, Size strip, Vector sum) {
  const Size column = strip * kLanes;
  const Size lanes = product.columns - column;
  const Size at = row * product.columns + column;
  if (product.bias != nullptr) sum += load(product.bias + column, lanes);
  if (product.residual != nullptr) sum += load(product.residual + at, lanes);
  store(sum, product.out + at, lanes);
}

// ---- Rows in 8 bits ----

// Lane i of `sums` has the sum of a run's steps i, i + kLanes and so on. A word holds four terms,
// so those steps lie in the second halves of their words if i % 4 is 2 or 3.
HWY_INLINE void set_offsets(RoundedRun& run, Words sums, std::int32_t default_zero) {
  const auto is_in_second_half = hn::TestBit(hn::Iota(kWords, 0), hn::Set(kWords, 2));
  const Words second_halves = hn::IfThenElseZero(is_in_second_half, sums);
  run.offset = -default_zero * hn::GetLane(hn::SumOfLanes(kWords, sums));
  const std::int32_t second = -default_zero * hn::GetLane(hn::SumOfLanes(kWords, second_halves));
  run.half_offsets[0] = static_cast<std::int16_t>(run.offset - second);
  run.half_offsets[1] = static_cast<std::int16_t>(second);
}

// The 256 steps span a run from its least term to its greatest, and 0 is one of them. An outlier
// then costs half of what it would in a range that is even about 0. A NaN or an infinity makes the
// run's scale NaN.
inline void round_row(const float* x, Size depth, Size runs, std::int32_t default_zero,
                      RoundedRun* out) {
  constexpr Size kVectors = RoundedRun::kTerms / kLanes;
  constexpr float kStepPerRange = 1.0F / 254;  // Each end may round outwards by half a step.
  const hn::Rebind<std::int8_t, Floats> narrow;
  for (Size run = 0; run < runs; ++run) {
    Vector terms[kVectors];
    Vector least = splat(0);
    Vector greatest = splat(0);
    Vector poison = splat(0);
    for (Size v = 0; v < kVectors; ++v) {
      const Size at = run * RoundedRun::kTerms + v * kLanes;
      terms[v] = at < depth ? load(x + at, depth - at) : splat(0);
      least = hn::Min(least, terms[v]);
      greatest = hn::Max(greatest, terms[v]);
      poison += terms[v] * splat(0);
    }
    least = hn::MinOfLanes(kFloats, least);
    greatest = hn::MaxOfLanes(kFloats, greatest);
    const Vector step = at_least(greatest * splat(kStepPerRange) - least * splat(kStepPerRange),
                                 std::numeric_limits<float>::min());
    const Vector inverse = splat(1) / step;
    // A run without negative steps has one to spare, so its centre fits a byte too.
    const Words lowest_step = hn::Min(hn::NearestInt(least * inverse), hn::Set(kWords, -1));
    const Words centre = lowest_step - hn::Set(kWords, INT8_MIN);

    RoundedRun& rounded = out[run * kRoundedTileRows];
    Words sum = hn::Zero(kWords);
    for (Size v = 0; v < kVectors; ++v) {
      const Words steps = hn::NearestInt(terms[v] * inverse);
      hn::StoreU(hn::DemoteTo(narrow, steps - centre), narrow, rounded.terms + v * kLanes);
      sum += steps;
    }
    const bool is_finite = hn::AllTrue(kFloats, poison == poison);
    rounded.scale = is_finite ? hn::GetLane(step) : NAN;
    rounded.centre = static_cast<float>(hn::GetLane(centre));
    std::memset(rounded.centre_bytes, hn::GetLane(centre), sizeof rounded.centre_bytes);
    set_offsets(rounded, is_finite ? sum : hn::Zero(kWords), default_zero);
  }
}

// The bytes that go with word `word` of a row's run.
template <Size Bits>
HWY_INLINE Words weights_for(const std::uint8_t* run, Size word) {
  if constexpr (Bits == 8) return load_and_fetch_ahead(run, word);
  const Words low_halves = hn::Set(kWords, 0x0f0f0f0f);
  if (word % 2 == 0) return hn::And(load_and_fetch_ahead(run, word / 2), low_halves);
  return hn::And(hn::ShiftRight<4>(load_words(run, word / 2)), low_halves);
}

// For each row, the sum over one run of (weight - default zero) * (term + centre). Multiplied out:
//
//   sum(weight * term) + centre * sum(weight) - default zero * sum(term + centre)
//
// The first part is the dot product of bytes, the sum of the weights serves all the rows, and the
// last part is the run's `offset`.
template <class Dot, Size Bits, Size Rows>
HWY_INLINE void multiply_run_in_words(const std::uint8_t* weights, const RoundedRun* rows,
                                      Vector (&products)[Rows]) {
  const Words ones = hn::Set(kWords, 0x01010101);
  Words sums[Rows];
  Words weight_sums = hn::Zero(kWords);
#pragma GCC unroll 12
  for (Size r = 0; r < Rows; ++r) sums[r] = hn::Set(kWords, rows[r].offset);
#pragma GCC unroll 8
  for (Size word = 0; word < kWordsPerRun; ++word) {
    const Words bytes = weights_for<Bits>(weights, word);
    // Eight numbers of 4 bits add up within their byte.
    weight_sums =
        Bits == 8 ? Dot::add_products(weight_sums, bytes, ones) : accumulate(weight_sums, bytes);
#pragma GCC unroll 12
    for (Size r = 0; r < Rows; ++r)
      sums[r] = Dot::add_products(sums[r], bytes, splat_word(rows[r].terms, word));
  }
  if constexpr (Bits == 4) weight_sums = Dot::add_products(hn::Zero(kWords), weight_sums, ones);

  const Vector weight_totals = hn::ConvertTo(kFloats, weight_sums);
#pragma GCC unroll 12
  for (Size r = 0; r < Rows; ++r)
    products[r] = hn::MulAdd(weight_totals, splat(rows[r].centre), hn::ConvertTo(kFloats, sums[r]));
}

#if STEPDOWN_CPU_HAS_AVX
// Adds four products to each lane, which has two sums of 16 bits.
HWY_INLINE Shorts add_four_products(Shorts sums, Words weights, Words terms) {
  return accumulate(sums, multiply_bytes(weights, terms));
}

// As multiply_run_in_words, for weights of 4 bits, with all three parts in a lane's two sums of 16
// bits. Those may wrap around on the way, but end within range: each has 16 products of at most 8 *
// 255.
template <Size Rows>
HWY_INLINE void multiply_run_in_shorts(const std::uint8_t* weights, const RoundedRun* rows,
                                       Vector (&products)[Rows]) {
  Shorts sums[Rows];
  Words weight_sums = hn::Zero(kWords);
#pragma GCC unroll 12
  for (Size r = 0; r < Rows; ++r)
    sums[r] = hn::BitCast(kShorts, splat_word(rows[r].half_offsets, 0));
#pragma GCC unroll 8
  for (Size word = 0; word < kWordsPerRun; ++word) {
    const Words bytes = weights_for<4>(weights, word);
    weight_sums = word == 0 ? bytes : accumulate(weight_sums, bytes);
#pragma GCC unroll 12
    for (Size r = 0; r < Rows; ++r)
      sums[r] = add_four_products(sums[r], bytes, splat_word(rows[r].terms, word));
  }
#pragma GCC unroll 12
  for (Size r = 0; r < Rows; ++r) {
    sums[r] = add_four_products(sums[r], weight_sums, splat_word(rows[r].centre_bytes, 0));
    products[r] = hn::ConvertTo(kFloats, add_halves(sums[r]));
  }
}
#endif

template <class Dot, Size Bits, Size Rows>
HWY_INLINE void add_run(const BlockStrips& weights, Size strip, Size block, Size run,
                        const RoundedRun* rows, Vector (&sums)[Rows]) {
  const std::uint8_t* numbers = numbers_of(weights, strip) + run * Bits * kWordStride;
  Vector products[Rows];
  if constexpr (Dot::kSumsInWords) multiply_run_in_words<Dot, Bits>(numbers, rows, products);
#if STEPDOWN_CPU_HAS_AVX
  if constexpr (!Dot::kSumsInWords) multiply_run_in_shorts(numbers, rows, products);
#endif
  const Vector scales = load_scales(weights, strip, block);
#pragma GCC unroll 12
  for (Size r = 0; r < Rows; ++r)
    sums[r] = hn::MulAdd(products[r], scales * splat(rows[r].scale), sums[r]);
  if (weights.zeros == nullptr) return;

  // How many more default zeros the block's own stands for.
  const Vector default_zero = splat(static_cast<float>(weights.default_zero));
  const Vector excess = (load_zeros(weights, strip, block) / default_zero - splat(1)) * scales;
#pragma GCC unroll 12
  for (Size r = 0; r < Rows; ++r) {
    const Vector offset = hn::ConvertTo(kFloats, hn::Set(kWords, rows[r].offset));
    sums[r] = hn::MulAdd(excess, offset * splat(rows[r].scale), sums[r]);
  }
}

// `Rows` rows by `Strips` strips, which are `spacing` apart.
template <class Dot, Size Bits, Size Rows, Size Strips = 1>
void multiply_rounded_tile(const BlockProduct& product, const RoundedRun* rows, Size first_row,
                           Size first_strip, Size spacing = 0) {
  const BlockStrips& weights = product.weights;
  const Size runs = weights.blocks * weights.block / RoundedRun::kTerms;
  const int runs_per_block_log2 =
      std::countr_zero(static_cast<std::uint64_t>(weights.block / RoundedRun::kTerms));

  Vector sums[Strips][Rows];
#pragma GCC unroll 12
  for (Size i = 0; i < Strips * Rows; ++i) sums[i / Rows][i % Rows] = splat(0);
  for (Size run = 0; run < runs; ++run) {
#pragma GCC unroll kUnrolledStrips
    for (Size s = 0; s < Strips; ++s) {
      const Size strip = first_strip + s * spacing;
      add_run<Dot, Bits>(weights, strip, run >> runs_per_block_log2, run,
                         rows + run * kRoundedTileRows, sums[s]);
    }
  }
#pragma GCC unroll 12
  for (Size i = 0; i < Strips * Rows; ++i) {
    finish_block_sum(product, first_row + i % Rows, first_strip + i / Rows * spacing,
                     sums[i / Rows][i % Rows]);
  }
}

template <class Dot, Size Bits>
void multiply_rounded_strips(const BlockProduct& product, const RoundedRun* tiles) {
  const Size runs = product.weights.blocks * product.weights.block / RoundedRun::kTerms;
  const Size per_stream = product.rows == 1 ? product.strips.size() / kBlockStreams : 0;
  for (Size i = 0; i < per_stream; ++i) {
    multiply_rounded_tile<Dot, Bits, 1, kBlockStreams>(product, tiles, 0, product.strips.begin + i,
                                                       per_stream);
  }
  for (Size strip = product.strips.begin + per_stream * kBlockStreams; strip < product.strips.end;
       ++strip) {
    for (Size row = 0; row < product.rows;) {
      const RoundedRun* first =
          tiles + row / kRoundedTileRows * runs * kRoundedTileRows + row % kRoundedTileRows;
      const Size left = product.rows - row;
      if (left >= kRoundedTileRows) {
        multiply_rounded_tile<Dot, Bits, kRoundedTileRows>(product, first, row, strip);
        row += kRoundedTileRows;
      } else if (left >= 4) {
        multiply_rounded_tile<Dot, Bits, 4>(product, first, row, strip);
        row += 4;
      } else {
        multiply_rounded_tile<Dot, Bits, 1>(product, first, row, strip);
        ++row;
      }
    }
  }
}

// Numbers of 8 bits would overflow a sum of 16, and on Arm they would be taken for signed.
template <class Dot>
constexpr Size kMaxRoundedBits = (STEPDOWN_CPU_HAS_AVX && Dot::kSumsInWords) ? 8 : 4;

template <class Dot>
void multiply_rounded(const BlockProduct& product, const RoundedRun* tiles) {
  if constexpr (kMaxRoundedBits<Dot> == 8) {
    if (product.weights.bits == 8) return multiply_rounded_strips<Dot, 8>(product, tiles);
  }
  multiply_rounded_strips<Dot, 4>(product, tiles);
}

// ---- Rows of floats ----

// Calls body(term, its place in its word, its numbers less the default zero) for each of a block.
template <Size Bits, class Body>
HWY_INLINE void for_each_term(const BlockStrips& weights, Size strip, Size block, Body body) {
  constexpr Size kTerms = 32 / Bits;
  // With a number in its lowest bits, this is the float 2^23 plus that number.
  const Words exponent = hn::BitCast(kWords, splat(0x1p23F));
  const Words lowest_bits = hn::Set(kWords, (1 << Bits) - 1);
  const std::uint8_t* numbers = numbers_of(weights, strip);
  const Vector whole_zeros = splat(0x1p23F + static_cast<float>(weights.default_zero));
  for (Size term = block * weights.block; term < (block + 1) * weights.block; term += kTerms) {
    const Words word = load_and_fetch_ahead(numbers, term / kTerms);
    [&]<Size... I>(std::integer_sequence<Size, I...>) HWY_ATTR {
      (body(term + I, std::integral_constant<Size, I>(),
            hn::BitCast(kFloats, hn::OrAnd(exponent, lowest_bits,
                                           hn::ShiftRight<BlockStrips::shift_of(I, Bits)>(word))) -
                whole_zeros),
       ...);
    }
    (std::make_integer_sequence<Size, kTerms>());
  }
}

// By how much a block's zeros exceed the default.
HWY_INLINE Vector excess_zeros(const BlockStrips& weights, Size strip, Size block) {
  return load_zeros(weights, strip, block) - splat(static_cast<float>(weights.default_zero));
}

template <Size Bits>
Vector multiply_row_by_strip(const BlockStrips& weights, Size strip, const float* x) {
  constexpr Size kChains = 4;  // Or each term would wait for the one before.
  Vector sum = splat(0);
  for (Size block = 0; block < weights.blocks; ++block) {
    Vector chains[kChains]{splat(0), splat(0), splat(0), splat(0)};
    const auto add_terms = [&](auto centred) HWY_ATTR {
      for_each_term<Bits>(weights, strip, block, [&](Size term, auto i, Vector numbers) HWY_ATTR {
        chains[i % kChains] = hn::MulAdd(centred(numbers), splat(x[term]), chains[i % kChains]);
      });
    };
    if (weights.zeros == nullptr) {
      add_terms([](Vector numbers) HWY_ATTR { return numbers; });
    } else {
      const Vector excess = excess_zeros(weights, strip, block);
      add_terms([excess](Vector numbers) HWY_ATTR { return numbers - excess; });
    }
    const Vector total = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    sum = hn::MulAdd(total, load_scales(weights, strip, block), sum);
  }
  return sum;
}

inline void multiply_floats(const BlockProduct& product, const float* rows) {
  const BlockStrips& weights = product.weights;
  for (Size strip = product.strips.begin; strip < product.strips.end; ++strip) {
    for (Size row = 0; row < product.rows; ++row) {
      const float* x = rows + row * weights.blocks * weights.block;
      finish_block_sum(product, row, strip,
                       weights.bits == 8 ? multiply_row_by_strip<8>(weights, strip, x)
                                         : multiply_row_by_strip<4>(weights, strip, x));
    }
  }
}

inline void dequantise_strip(const BlockStrips& weights, Size strip, Size depth, float* out,
                             Size stride) {
  for (Size block = 0; block < weights.blocks; ++block) {
    const Vector scales = load_scales(weights, strip, block);
    const Vector excess = excess_zeros(weights, strip, block);
    const auto write = [&](Size term, auto /*in_word*/, Vector numbers) HWY_ATTR {
      if (term < depth) store((numbers - excess) * scales, out + term * stride);
    };
    if (weights.bits == 8) {
      for_each_term<8>(weights, strip, block, write);
    } else {
      for_each_term<4>(weights, strip, block, write);
    }
  }
}

template <class Dot>
constexpr BlockKernels kBlockKernels{.tile_rows = kRoundedTileRows,
                                     .max_rounded_bits = kMaxRoundedBits<Dot>,
                                     .round_row = round_row,
                                     .multiply_rounded = multiply_rounded<Dot>,
                                     .multiply_floats = multiply_floats,
                                     .dequantise = dequantise_strip};

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
