// Attention for a few queries, on keys and values where they lie.
#pragma once

#include <cstddef>

#include "plugins/cpu/kernels/sizes.hpp"

namespace stepdown::cpu {

// Some keys or values of one head.
struct StoredRows {
  const std::byte* first = nullptr;
  Size stride = 0;  // In bytes.
  Size count = 0;
  Size length = 0;  // The elements of one.
  bool is_float16 = false;

  [[nodiscard]] StoredRows part(Range rows) const {
    return {first + rows.begin * stride, stride, rows.size(), length, is_float16};
  }
};

// The queries that the kernels take at once, and so use each key for.
inline constexpr Size kQueriesAtOnce = 4;

// Of the exponentials of some scores, less their peak.
struct PartialSoftmax {
  float peak;
  float total;
};

// The first two need rows of whole vectors. While they go through theirs, they fetch as many of
// `next`. Each query has a row of `scores`, which must have room for a multiple of four.
struct AttentionKernels {
  void (*score)(const float* const* queries, Size query_count, const StoredRows& keys,
                const StoredRows& next, float* scores, Size score_stride);
  void (*mix)(const float* weights, Size weight_stride, Size query_count, const StoredRows& values,
              const StoredRows& next, float* const* sums);
  // Turns x * scale + mask into its exponentials, in place. The mask may be null.
  PartialSoftmax (*exponentiate)(float* x, Size count, float scale, const float* mask);
  // As floats, side by side.
  void (*copy)(const StoredRows& rows, float* out);
};

}  // namespace stepdown::cpu
