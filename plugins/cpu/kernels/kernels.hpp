// The vector kernels: float32 arithmetic on tensors whose channels are last. Each call is one
// thread's piece of work. They are written once, with Highway, and compiled ahead of time for AVX2
// and AVX-512, or for NEON. Sizes and strides count floats.
#pragma once

#include <span>

#include "plugins/cpu/kernels/attention.hpp"
#include "plugins/cpu/kernels/blocks.hpp"
#include "plugins/cpu/kernels/functions.hpp"
#include "plugins/cpu/system/system.hpp"

namespace stepdown::cpu {

// Consecutive terms of a product, and where they lie from the start of a row on the left. A dense
// layer's row is one run of memory; a convolution's is one for each row of its window.
struct Segment {
  Size offset;
  Size length;
};

// out[r] = activation(rows[r] x panel + bias + residual[r]), for the columns of one panel.
struct Product {
  std::span<const float* const> rows;
  std::span<const Segment> segments;
  const float* panel;  // [depth][width], with zeros past `columns`.
  Size width;          // Whole vectors, up to VectorKernels::max_panel_width.
  Size columns;
  float* const* out;
  Size first_column = 0;                   // In each row of `out` and `residual`.
  const float* bias = nullptr;             // Of these columns.
  const float* const* residual = nullptr;  // May be null, like `bias`.
  Activation activation{};
  bool adds_to_out = false;         // `out` has the sums of earlier terms, with the bias.
  const float* upcoming = nullptr;  // The panel that is read next, unless that follows this one.
};

// out = row x panels + bias + residual, for all the columns of some panels that follow each other.
struct RowProduct {
  const float* row;
  Size depth;
  const float* panels;  // [panel][depth][width], and readable in whole vectors.
  Size width;           // Whole vectors, unless there is one panel.
  Size columns;
  float* out;
  const float* bias = nullptr;      // May be null.
  const float* residual = nullptr;  // May be null.
};

// Integer products take four terms at once. integer_products-inl.hpp explains these forms.
inline constexpr Size kTermsPerWord = 4;
inline constexpr Size kWordsPerPair = 2;
inline constexpr std::int32_t kWeightShift = 128;

// The caller points it at room for whole vectors of words, of 4 bytes in each array. `prepare_row`
// fills it.
struct IntegerRow {
  std::int8_t* terms;
  std::int16_t* even_terms;  // Each word's first and third, widened.
  std::int16_t* odd_terms;
  std::int32_t* outliers;  // Indices of words.
  std::uint32_t outlier_count = 0;
  bool is_in_twos = false;  // Its other words are safe only if two products are added in 16 bits.
  std::int32_t shifted_sum = 0;  // Of its terms, times the weights' shift.
};

// out[r] = (rows[r] - zero_point) x weights * scale + bias + residual[r]
//
// A strip has the weights of one vector of columns, plus kWeightShift, as [word][lane][term]. After
// them comes the sum of each lane's unshifted weights, as an int32. There are strips for whole
// panels.
struct IntegerProduct {
  std::span<const IntegerRow> rows;
  Size words;  // Whole pairs.
  std::int32_t zero_point;
  const std::uint8_t* strips;
  Size strip_bytes;
  Size columns;
  const float* scale;
  const float* bias;
  const float* residual;  // May be null.
  float* out;
  Size out_stride;  // And the residual's.
};

// One output row of a depthwise convolution. The input holds its own padding, and whole vectors of
// channels.
struct DepthwiseRow {
  const float* in;
  Size in_row_stride;
  Size in_pixel_stride;
  const float* weights;  // [tap][in_pixel_stride]
  const float* bias;     // May be null.
  float* out;
  Size out_pixel_stride;
  Size pixels;
  Size channels;
  Window2d window;
  Activation activation;
};
// The kernel reads its input as if `pixels` were a multiple of this.
inline constexpr Size kDepthwisePixels = 7;

// A tile of Winograd's F(4x4, 3x3) in an image whose channels are whole vectors.
struct WinogradTile {
  Size height;  // Of the image.
  Size width;
  Size channels;
  Size row;  // Of the tile's first pixel, which may lie in the padding.
  Size column;
  float* points;  // [36][channels]
  Size point_stride;
};

struct IntegerKernels {
  bool sums_in_words;  // As VNNI does: its sums of products of bytes never saturate.
  void (*prepare_row)(const std::uint8_t* x, Size depth, std::int32_t zero_point, IntegerRow& row);
  void (*multiply)(const IntegerProduct& product);
};

// For `precision=fast`. Both factors are rounded to bfloat16, and each two neighbouring terms are
// held in the place of one float. Depths and segments of the two products count such pairs.
struct Bfloat16Kernels {
  // Joins each row's segments into one run of pairs. `stride` must leave a vector to spare.
  void (*round_rows)(std::span<const float* const> rows, std::span<const Segment> segments,
                     float* pairs, Size stride);
  // From [depth][width] to [pair][width], where `width` is whole vectors.
  void (*round_panel)(const float* panel, Size depth, Size width, float* pairs);
  void (*multiply)(const Product& product);
  void (*multiply_row)(const RowProduct& product);
};

// The kernels of layers, which need wide vectors to be of use.
struct VectorKernels {
  Size lanes;  // The floats in one vector.
  Size max_panel_width;
  void (*multiply)(const Product& product);
  void (*multiply_row)(const RowProduct& product);
  IntegerKernels integers;
  BlockKernels blocks;
  AttentionKernels attention;
  void (*depthwise)(const DepthwiseRow& row);
  // From 6x6 pixels to the tile's points, and from the points to 4x4 pixels.
  void (*winograd_input)(const WinogradTile& tile, const float* image);
  void (*winograd_output)(const WinogradTile& tile, float* image, const float* bias,
                          const float* residual, const Activation& activation);
  // A device sets it in its own copy of this table, if its products may be rounded.
  const Bfloat16Kernels* bfloat16 = nullptr;
};

// All give the widest that this machine can run, up to `limit`. Without AVX2 or NEON, the first
// gives null and the second plain code.
const VectorKernels* vector_kernels(InstructionSet limit);
const FunctionKernels& function_kernels(InstructionSet limit);
// These go with the first. Null if the CPU lacks the instructions, which the emulation doesn't
// need.
const Bfloat16Kernels* bfloat16_kernels(InstructionSet limit);
const Bfloat16Kernels* emulated_bfloat16_kernels(InstructionSet limit);

}  // namespace stepdown::cpu
