// The vector kernels of the ops around a network's layers, such as resizing images and choosing
// boxes, and those for other types than float32. Each call is one thread's piece of work, and every
// CPU has them in some form.
#pragma once

#include <algorithm>
#include <array>

#include "common/boxes.hpp"
#include "plugins/cpu/kernels/kernels.hpp"

namespace stepdown::cpu {

// ---- Interpolation ----

// Each point is a weighted sum of some pixels, its taps, which are the same for all channels.
struct TapLists {
  Size points;
  const Size* ends;  // A point's taps follow those of the one before it, and end here.
  const Size* pixels;
  const float* weights;
};

// A point without taps gives 0.
struct Interpolation {
  TapLists taps;
  Size channels;
  const float* x;
  float* y;
  // Between two planes. Pixels whose channels are last are dense, and need neither.
  Size x_stride = 0;
  Size y_stride = 0;
  bool takes_largest = false;  // Of the terms, in place of their sum.
};

// ---- Choosing ----

// Each field of plugin::Box as an array, so that a vector holds several boxes.
struct BoxList {
  float* tops;
  float* lefts;
  float* bottoms;
  float* rights;
  float* areas;
  Size count = 0;
};

inline constexpr Size kMaxPicks = 1024;

// y[line][i] = x[line][picks[i]], for any elements of 32 bits.
struct Picking {
  const float* x;
  Size size;  // Of a line of x.
  Size lines;
  const Size* picks;  // From 0.
  Size count;         // Up to kMaxPicks.
  float* y;
  Size y_stride;
};

// ---- Folding ----

enum class Fold { kSum, kMin, kMax };

// The first row may be the result's own, but no other may overlap that.
template <class T>
struct RowsToFold {
  const T* first;
  const T* others;
  Size other_count;
  Size stride;  // Between the others.
  Size columns;
};

template <class T>
struct FoldKernels {
  // One result for each line of `size` elements.
  void (*fold_lines)(const T* x, Size size, Size lines, T* y);
  // One result for each column.
  void (*fold_rows)(const RowsToFold<T>& rows, T* y);
};

// Of images [height][width][channels]. Every window must see some of its image.
struct SeparablePooling {
  PoolKind kind;
  Size height;
  Size width;
  Size channels;
  Size out_height;
  Size out_width;
  Window2d window;
  const float* x = nullptr;
  float* y = nullptr;

  [[nodiscard]] Size padded_floats() const {
    const Size reach = (out_width - 1) * window.stride_x + window.extent_x();
    return std::max(reach, window.pad_left + width) * channels;
  }
  [[nodiscard]] Size workspace_floats() const { return 2 * padded_floats() + out_width * channels; }
};

// ---- Products ----

template <class T>
struct StridedMatrix {
  const T* numbers;
  Size row_stride;
  Size column_stride;
};

// Some rows and columns of out = left x right.
template <class T>
struct PlainProduct {
  StridedMatrix<T> left;
  StridedMatrix<T> right;
  Size depth;
  Range rows;
  Range columns;
  T* out;
  Size out_stride;
};

// [depth][columns]
struct ByteMatrix {
  const std::uint8_t* bytes;
  Size depth;
  Size columns;
  bool is_signed;
};

// As in IntegerProduct.
struct StripLayout {
  Size words;
  Size strip_bytes;
};

// out = (is_first ? 0 : out) + sums - (zero_points - zero_shift) * row_sum, which wraps.
struct ExactSums {
  const float* sums;  // Whole numbers.
  Size count;
  std::int32_t row_sum;
  const std::int32_t* zero_points;
  std::int32_t zero_shift;
  bool is_first;
  std::int32_t* out;
};

struct AuxiliaryKernels {
  void (*interpolate_channels_last)(const Interpolation& interpolation);
  void (*interpolate_planes)(const Interpolation& interpolation);
  // Whether its intersection over union with any of the others is above both the limit and 0.
  bool (*overlaps_any)(const plugin::Box<float>& box, const BoxList& others, float limit);
  void (*atan)(const float* x, float* y, Size count);
  void (*pick_from_lines)(const Picking& picking);
  // These three are in the order of Fold.
  std::array<FoldKernels<float>, 3> fold_float32;
  std::array<FoldKernels<double>, 3> fold_float64;
  std::array<FoldKernels<std::int32_t>, 3> fold_int32;
  // `rows` count through the results of all the images.
  void (*pool_separably)(const SeparablePooling& pooling, Range rows, float* workspace);
  void (*multiply_float64)(const PlainProduct<double>& product);
  void (*multiply_uint32)(const PlainProduct<std::uint32_t>& product);
  void (*multiply_uint64)(const PlainProduct<std::uint64_t>& product);
  // Writes these strips of all that `packed` has room for.
  void (*pack_strips)(const ByteMatrix& matrix, const StripLayout& layout, Range strips,
                      std::uint8_t* packed);
  void (*add_exact_sums)(const ExactSums& sums);
};

// For the same instruction set as `layers`, which may be null.
const AuxiliaryKernels& auxiliary_kernels(const VectorKernels* layers);

}  // namespace stepdown::cpu
