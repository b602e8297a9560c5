// Products with weights that are quantised in blocks, and stay so.
#pragma once

#include <cstddef>

#include "plugins/cpu/kernels/sizes.hpp"

namespace stepdown::cpu {

// The narrowest that holds all of a matrix's scales exactly. They are a fifth of its bytes in
// float32.
enum class ScaleFormat : std::int32_t { kFloat32, kBfloat16, kFloat16 };

// A strip has the weights of one vector of columns, so that a lane sums one column and nothing is
// added across lanes. Its numbers lie as [word][lane]. A word of 4 bytes has four terms of 8 bits,
// or eight of 4: the first four in the bytes' low halves, and the next in their high ones.
struct BlockStrips {
  Size bits;    // 4 or 8.
  Size blocks;  // Of each column.
  Size block;   // Its terms.
  std::int32_t default_zero;
  const std::uint8_t* numbers = nullptr;
  const std::byte* scales = nullptr;  // [strip][block][lane]
  ScaleFormat scale_format = ScaleFormat::kFloat32;
  const float* zeros = nullptr;  // Like the scales. May be null.

  [[nodiscard]] constexpr Size terms_per_word() const { return 32 / bits; }
  [[nodiscard]] constexpr Size words() const { return blocks * block / terms_per_word(); }
  // Of a term within its word.
  static constexpr int shift_of(Size term, Size bits) {
    return static_cast<int>(bits == 8 ? 8 * term : term % 4 * 8 + term / 4 * 4);
  }
};

// A run of a row on the left, in 8 bits. A term stands for (term + centre) * scale.
struct RoundedRun {
  static constexpr Size kTerms = 32;

  std::int8_t terms[kTerms];
  float scale;
  float centre;         // A whole number.
  std::int32_t offset;  // What the default zero takes from a sum of products with the run.
  // For sums of 16 bits: the centre in each byte of a word, and the offset in two parts, of the
  // terms in the words' first halves and of those in their second.
  std::int8_t centre_bytes[4];
  std::int16_t half_offsets[2];
};

// out[r] = rows[r] x weights + bias + residual[r], for the columns of some strips.
struct BlockProduct {
  BlockStrips weights;
  Range strips;
  Size rows;
  Size columns;  // Of all strips, and so of a row of `out` or `residual`.
  float* out;
  const float* bias;      // May be null.
  const float* residual;  // May be null.
};

struct BlockKernels {
  // Rounded rows lie in tiles of so many, as [tile][run][row].
  Size tile_rows;
  Size max_rounded_bits;  // Of the weights.
  // It pads the row with zeros to `runs`, and writes every `tile_rows`th.
  void (*round_row)(const float* x, Size depth, Size runs, std::int32_t default_zero,
                    RoundedRun* out);
  // A block must be whole runs.
  void (*multiply_rounded)(const BlockProduct& product, const RoundedRun* tiles);
  // For a few rows. Each is padded with zeros to whole blocks.
  void (*multiply_floats)(const BlockProduct& product, const float* rows);
  // Writes a strip's first `depth` terms as floats, `stride` apart.
  void (*dequantise)(const BlockStrips& weights, Size strip, Size depth, float* out, Size stride);
};

}  // namespace stepdown::cpu
