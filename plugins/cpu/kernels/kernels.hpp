// The plugin's own float32 kernels, for tensors with their channels last. Each call is one thread's
// piece of work. They are written once, with Highway, and compiled for AVX2 and for AVX-512.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

namespace stepdown::onednn::vector {

using Size = std::int64_t;

struct Function {
  enum Kind {
    kClamp,
    kLeakyRelu,
    kSigmoid,
    kTanh,
    kGelu,
    kGeluTanh,
    kSwish,
    kHardSwish
  } kind = kClamp;
  float alpha = -INFINITY;  // The bounds of a clamp, or the slope.
  float beta = INFINITY;
};

// Some consecutive terms of a product, and where they lie from the start of a row on the left.
struct Segment {
  Size offset;
  Size length;
};

// out[row] = function(rows[row] times panel + bias + residual[row]), for some columns.
struct Product {
  std::span<const float* const> rows;
  std::span<const Segment> segments;
  const float* panel;  // [term][width], with zeros past `columns`.
  Size width;          // Whole vectors, up to Kernels::widest_panel.
  Size columns;
  float* const* out;
  Size first_column = 0;        // In each row of `out` and `residual`.
  const float* bias = nullptr;  // Of these columns.
  const float* const* residual = nullptr;
  Function function{};
};

// A window that slides over an image [rows][columns][channels].
struct Window {
  Size height, width;
  Size row_step, column_step;
  Size dilation_y, dilation_x;  // Dilations.
  Size top, left;               // Padding.
};

// One row of a depthwise convolution, over an input that has its padding, and whole vectors of
// channels.
struct DepthwiseRow {
  const float* in;
  Size in_row;  // Steps in floats.
  Size in_pixel;
  const float* weights;  // [tap][in_pixel]
  const float* bias;     // May be null.
  float* out;
  Size out_pixel;
  Size pixels;
  Size channels;
  Window window;
  Function function;
};
inline constexpr Size kDepthwisePixels = 7;  // It reads as if `pixels` were a multiple of this.

struct PoolRow {
  enum Kind { kMax, kAverage, kAverageWithPads } kind;
  const float* image;
  Size height, width, channels;
  Window window;
  Size row;
  float* out;
  Size pixels;
};

// A tile of Winograd's F(4x4, 3x3), with its corner at a pixel of an image, and its 36 transformed
// vectors of channels, which are `stride` apart. The channels are whole vectors.
struct Tile {
  Size height, width, channels;
  Size row, column;
  float* transformed;
  Size stride;
};

struct Quantisation {
  float scale;
  std::int32_t zero;
  bool is_signed;
};

// From a row of raw integer sums to real numbers. `sums` are those of each column's weights.
struct Rescaling {
  Size count;
  float zero;
  const float* sums;
  const float* scale;
  const float* bias;
};

struct IntegerKernels {
  void (*quantize)(const float* x, std::uint8_t* y, Size count, const Quantisation& how);
  void (*dequantize)(const std::uint8_t* x, float* y, Size count, const Quantisation& how);
  void (*rescale)(const Rescaling& how, float* y, const float* residual);
};

struct Kernels {
  Size lanes;
  Size widest_panel;

  void (*multiply)(const Product& product);
  void (*depthwise)(const DepthwiseRow& row);
  void (*pool)(const PoolRow& row);
  // Adds each of `row.out` to `sums`, at the place of its window's first maximum.
  void (*unpool)(const PoolRow& row, float* sums);
  void (*tile_in)(const Tile& tile, const float* image);
  void (*tile_out)(const Tile& tile, float* image, const float* bias, const float* residual,
                   const Function& function);

  // These may work in place.
  void (*apply)(const Function& function, const float* x, float* y, Size count);
  // Of x * scale + mask, where the mask may be null.
  void (*softmax)(const float* x, float* y, Size count, float scale, const float* mask);
  void (*layer_norm)(const float* x, float* y, Size count, const float* scale, const float* shift,
                     float epsilon);

  // The least or the largest; NaN if there is one.
  float (*extreme)(const float* x, Size count, bool largest);
  IntegerKernels integers;
};

// For vectors of 256 or 512 bits. Null for others, or if the CPU lacks a part of that instruction
// set.
const Kernels* kernels_for(int bits);

}  // namespace stepdown::onednn::vector
