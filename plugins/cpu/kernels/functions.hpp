// The kernels that have no weights: activations, poolings, norms and the like. Each call is one
// thread's piece of work. Sizes and strides count floats.
#pragma once

#include <array>
#include <bit>
#include <cmath>

#include "plugins/cpu/kernels/sizes.hpp"

namespace stepdown::cpu {

// The default, a clamp without bounds, changes nothing.
struct Activation {
  enum Kind {
    kClamp,
    kLeakyRelu,
    kSigmoid,
    kTanh,
    kGelu,
    kGeluTanh,
    kSwish,
    kHardSwish,
    kExp,
    kElu,
    kSoftplus,
    kErf,
    kLog,
    kSin,
    kCos,
    kSqrt,
    kAbs,
    kNeg,
    kFloor,
    kCeil,
    kRound,
    kKindCount
  };

  Kind kind = kClamp;
  float alpha = -INFINITY;  // A clamp's lower bound, a leaky ReLU's slope, or an ELU's scale.
  float beta = INFINITY;    // A clamp's upper bound.
  // Then times `scale`, plus `shift`. A clamp has neither.
  float scale = 1;
  float shift = 0;
};

// A window that slides over an image [height][width][channels].
struct Window2d {
  Size height;
  Size width;
  Size stride_y;
  Size stride_x;
  Size dilation_y;
  Size dilation_x;
  Size pad_top;
  Size pad_left;

  // The pixels that it spans.
  [[nodiscard]] Size extent_y() const { return (height - 1) * dilation_y + 1; }
  [[nodiscard]] Size extent_x() const { return (width - 1) * dilation_x + 1; }
};

enum class PoolKind { kMax, kAverage, kAverageWithPads };

// One output row of a pooling.
struct PoolRow {
  PoolKind kind;
  const float* image;
  Size height;
  Size width;
  Size channels;
  Window2d window;
  Size out_row;
  float* out;
  Size pixels;
};

struct Extremes {
  float least;
  float largest;
};

struct Quantisation {
  float scale;
  std::int32_t zero_point;
  bool is_signed;
};

// How a row of raw integer sums becomes real numbers. Each list has a number for each column.
struct Rescaling {
  Size columns;
  float zero_point;  // Of the layer's input.
  const float* weight_sums;
  const float* scale;
  const float* bias;
};

// Some neighbouring columns of a matrix, of which each is normalised by itself. `y` may be `x`.
struct Columns {
  static constexpr Size kMaxCount = 64;

  const float* x;
  float* y;
  Size rows;
  Size stride;
  Size count;
};

// `rows` and `columns` are the source's. They and the strides count elements.
struct MatrixCopy {
  const std::uint8_t* from;
  Size from_stride;
  std::uint8_t* to;
  Size to_stride;
  Size rows;
  Size columns;
};

// For elements of one width.
struct MatrixKernels {
  void (*copy)(const MatrixCopy& copy);
  void (*transpose)(const MatrixCopy& copy);
};

// A tile of Winograd's convolution along a line [width][channels].
inline constexpr Size kLinePoints = 8;
struct LineTile {
  Size width;
  Size channels;
  Size first_pixel;  // An input's may lie in the padding.
  Size dilation;
  float* points;  // [kLinePoints][channels]
  Size point_stride;
};

// Every CPU has them in some form. A NaN comes out of each as a NaN, but for `quantize`.
struct FunctionKernels {
  void (*pool)(const PoolRow& row);
  // Adds each element of `row.out` to `sums`, at the place of its window's first maximum.
  void (*unpool)(const PoolRow& row, float* sums);
  // These four may work in place.
  void (*activate)(const Activation& activation, const float* x, float* y, Size count);
  // Of x * scale + mask, where the mask may be null.
  void (*softmax)(const float* x, float* y, Size count, float scale, const float* mask);
  void (*layer_norm)(const float* x, float* y, Size count, const float* scale, const float* shift,
                     float epsilon);
  void (*rms_norm)(const float* x, float* y, Size count, const float* scale, float epsilon);
  void (*softmax_of_columns)(const Columns& columns);
  void (*layer_norm_of_columns)(const Columns& columns, const float* scale, const float* shift,
                                float epsilon);
  std::array<MatrixKernels, 4> matrices;  // For elements of 1, 2, 4 and 8 bytes.
  void (*widen_halves)(const std::uint16_t* x, float* y, Size count);
  void (*round_to_halves)(const float* x, std::uint16_t* y, Size count);
  void (*truncate_to_bytes)(const float* x, std::uint8_t* y, Size count);  // As CAST does.
  // From 8 pixels to the tile's points, where a null line is all padding; and back to `size`
  // pixels.
  void (*line_to_points)(const LineTile& tile, const float* line);
  void (*points_to_line)(const LineTile& tile, Size size, float* line, const float* bias,
                         const float* residual, const Activation& activation);
  Extremes (*extremes)(const float* x, Size count);
  void (*quantize)(const float* x, std::uint8_t* y, Size count, const Quantisation& how);
  void (*dequantize)(const std::uint8_t* x, float* y, Size count, const Quantisation& how);
  // In place. The residual may be null.
  void (*rescale)(const Rescaling& how, float* y, const float* residual);

  [[nodiscard]] const MatrixKernels& matrices_of(std::uint64_t width) const {
    return matrices[std::countr_zero(width)];
  }
};

}  // namespace stepdown::cpu
