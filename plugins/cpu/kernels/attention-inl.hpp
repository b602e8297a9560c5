// Attention for a few queries. Each key and value is read once for all the queries that share it,
// and the time goes on that reading.
#if defined(STEPDOWN_CPU_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_ATTENTION_INL
#undef STEPDOWN_CPU_ATTENTION_INL
#else
#define STEPDOWN_CPU_ATTENTION_INL
#endif

#include <cstring>

#include "plugins/cpu/kernels/rows-inl.hpp"
#include "plugins/cpu/kernels/tuning.hpp"

#if STEPDOWN_CPU_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

template <bool IsFloat16>
HWY_INLINE Vector load_stored(const std::byte* row, Size at) {
  if constexpr (!IsFloat16) return load(reinterpret_cast<const float*>(row) + at);
  const auto* halves = reinterpret_cast<const hwy::float16_t*>(row);
  return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(), halves + at));
}

HWY_INLINE void fetch_row(const StoredRows& rows, Size row) {
  if (row >= rows.count) return;
  const Size bytes = rows.length * (rows.is_float16 ? 2 : 4);
  for (Size at = 0; at < bytes; at += kCacheLineBytes)
    prefetch_to_l2(rows.first + row * rows.stride + at);
}

// Adds the halves of a vector until four lanes are left.
template <class Tag>
HWY_INLINE void store_folded(Tag tag, hn::Vec<Tag> x, float* out) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    hn::StoreU(x, tag, out);
  } else {
    const hn::Half<Tag> half;
    store_folded(half, hn::LowerHalf(half, x) + hn::UpperHalf(half, x), out);
  }
}

// Writes the sum of each vector's lanes. Together they take a third of the shuffles that they would
// one by one.
HWY_INLINE void store_four_sums(const Vector (&x)[4], float* out) {
  const auto paired = [](Vector a, Vector b) HWY_ATTR {
    return hn::InterleaveLower(kFloats, a, b) + hn::InterleaveUpper(kFloats, a, b);
  };
  const Vector all = paired(paired(x[0], x[2]), paired(x[1], x[3]));
  store_folded(kFloats, all, out);
}

// Four keys at a time. Past the last, that one is scored again.
template <bool IsFloat16, Size Queries>
void score_keys(const float* const* queries, const StoredRows& keys, const StoredRows& next,
                float* scores, Size score_stride) {
  for (Size first = 0; first < keys.count; first += 4) {
    const std::byte* rows[4];
    Vector sums[Queries][4];
#pragma GCC unroll 4
    for (Size i = 0; i < 4; ++i) {
      rows[i] = keys.first + std::min(first + i, keys.count - 1) * keys.stride;
      fetch_row(next, first + i);
#pragma GCC unroll 4
      for (Size q = 0; q < Queries; ++q) sums[q][i] = splat(0);
    }
    for (Size at = 0; at < keys.length; at += kLanes) {
#pragma GCC unroll 4
      for (Size i = 0; i < 4; ++i) {
        const Vector key = load_stored<IsFloat16>(rows[i], at);
#pragma GCC unroll 4
        for (Size q = 0; q < Queries; ++q)
          sums[q][i] = hn::MulAdd(key, load(queries[q] + at), sums[q][i]);
      }
    }
#pragma GCC unroll 4
    for (Size q = 0; q < Queries; ++q) store_four_sums(sums[q], scores + q * score_stride + first);
  }
}

// For `Vectors` of the columns, from `column` on.
template <bool IsFloat16, Size Queries, Size Vectors>
HWY_INLINE void mix_columns(const float* weights, Size weight_stride, const StoredRows& values,
                            const StoredRows& next, Size column, float* const* out) {
  Vector sums[Queries][Vectors];
#pragma GCC unroll 16
  for (Size i = 0; i < Queries * Vectors; ++i) sums[i / Vectors][i % Vectors] = splat(0);
  for (Size row = 0; row < values.count; ++row) {
    if (column == 0) fetch_row(next, row);
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v) {
      const Vector value =
          load_stored<IsFloat16>(values.first + row * values.stride, column + v * kLanes);
#pragma GCC unroll 4
      for (Size q = 0; q < Queries; ++q)
        sums[q][v] = hn::MulAdd(value, splat(weights[q * weight_stride + row]), sums[q][v]);
    }
  }
#pragma GCC unroll 16
  for (Size i = 0; i < Queries * Vectors; ++i)
    store(sums[i / Vectors][i % Vectors], out[i / Vectors] + column + i % Vectors * kLanes);
}

template <bool IsFloat16, Size Queries>
void mix_values(const float* weights, Size weight_stride, const StoredRows& values,
                const StoredRows& next, float* const* out) {
  constexpr Size kVectors = kHas32Registers || Queries < 3 ? 4 : 2;
  Size column = 0;
  for (; column + kVectors * kLanes <= values.length; column += kVectors * kLanes)
    mix_columns<IsFloat16, Queries, kVectors>(weights, weight_stride, values, next, column, out);
  for (; column < values.length; column += kLanes)
    mix_columns<IsFloat16, Queries, 1>(weights, weight_stride, values, next, column, out);
}

template <bool IsFloat16>
constexpr std::array kScorers{score_keys<IsFloat16, 1>, score_keys<IsFloat16, 2>,
                              score_keys<IsFloat16, 3>, score_keys<IsFloat16, kQueriesAtOnce>};
template <bool IsFloat16>
constexpr std::array kMixers{mix_values<IsFloat16, 1>, mix_values<IsFloat16, 2>,
                             mix_values<IsFloat16, 3>, mix_values<IsFloat16, kQueriesAtOnce>};

inline void score(const float* const* queries, Size query_count, const StoredRows& keys,
                  const StoredRows& next, float* scores, Size score_stride) {
  const auto& by_count = keys.is_float16 ? kScorers<true> : kScorers<false>;
  by_count[query_count - 1](queries, keys, next, scores, score_stride);
}

inline void mix(const float* weights, Size weight_stride, Size query_count,
                const StoredRows& values, const StoredRows& next, float* const* sums) {
  const auto& by_count = values.is_float16 ? kMixers<true> : kMixers<false>;
  by_count[query_count - 1](weights, weight_stride, values, next, sums);
}

// If all scores are -infinity, so is the peak, and their exponentials are 0.
inline PartialSoftmax exponentiate(float* x, Size count, float scale, const float* mask) {
  const float peak = hn::GetLane(scale_and_find_largest(x, x, count, scale, mask));
  const Vector total = exponentiate_less(splat(peak == -INFINITY ? 0 : peak), x, count);
  return {peak, hn::GetLane(total)};
}

inline void copy_rows(const StoredRows& rows, float* out) {
  for (Size row = 0; row < rows.count; ++row, out += rows.length) {
    const std::byte* from = rows.first + row * rows.stride;
    if (!rows.is_float16) {
      std::memcpy(out, from, rows.length * sizeof(float));
      continue;
    }
    for (Size at = 0; at < rows.length; at += kLanes) {
      std::array<std::byte, 2 * kLanes> halves{};
      std::memcpy(halves.data(), from + 2 * at, 2 * std::min(kLanes, rows.length - at));
      store(load_stored<true>(halves.data(), 0), out + at, rows.length - at);
    }
  }
}

constexpr AttentionKernels kAttentionKernels{score, mix, exponentiate, copy_rows};

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
