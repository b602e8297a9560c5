// The input and output transforms of Winograd's F(4x4, 3x3); lowering/winograd.cpp has the method.
// Each lane is a channel. A tile is transformed along one axis and then along the other, by the
// one-dimensional transform at the points 0, 1, -1, 2, -2 and infinity.
#if defined(STEPDOWN_CPU_WINOGRAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_WINOGRAD_INL
#undef STEPDOWN_CPU_WINOGRAD_INL
#else
#define STEPDOWN_CPU_WINOGRAD_INL
#endif

#include <algorithm>

#include "plugins/cpu/kernels/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// t = B^T d. The points 1 and -1 share their even and odd terms, and so do 2 and -2.
HWY_INLINE void transform_input_line(const Vector (&d)[6], Vector (&t)[6]) {
  const Vector even_1 = hn::NegMulAdd(splat(4), d[2], d[4]);
  const Vector odd_1 = hn::NegMulAdd(splat(4), d[1], d[3]);
  const Vector even_2 = d[4] - d[2];
  const Vector odd_2 = d[3] - d[1];
  t[0] = hn::MulAdd(splat(4), d[0] - d[2], even_2);
  t[1] = even_1 + odd_1;
  t[2] = even_1 - odd_1;
  t[3] = hn::MulAdd(splat(2), odd_2, even_2);
  t[4] = hn::NegMulAdd(splat(2), odd_2, even_2);
  t[5] = hn::NegMulAdd(splat(4), odd_2, d[5] - d[3]);
}

// y = A^T m: y[i] is the sum of m at each point times that point to the power i.
HWY_INLINE void transform_output_line(const Vector (&m)[6], Vector (&y)[4]) {
  const Vector sum_1 = m[1] + m[2];
  const Vector difference_1 = m[1] - m[2];
  const Vector sum_2 = m[3] + m[4];
  const Vector difference_2 = m[3] - m[4];
  y[0] = m[0] + sum_1 + sum_2;
  y[1] = hn::MulAdd(splat(2), difference_2, difference_1);
  y[2] = hn::MulAdd(splat(4), sum_2, sum_1);
  y[3] = hn::MulAdd(splat(8), difference_2, difference_1 + m[5]);
}

inline void winograd_input(const WinogradTile& given, const float* image) {
  const WinogradTile tile = given;  // A copy, which no store can change.
  for (Size channel = 0; channel < tile.channels; channel += kLanes) {
    Vector rows[6][6];
    for (Size y = 0; y < 6; ++y) {
      const Size row = tile.row + y;
      const bool row_is_inside = row >= 0 && row < tile.height;
      Vector line[6];
      for (Size x = 0; x < 6; ++x) {
        const Size column = tile.column + x;
        const bool is_inside = row_is_inside && column >= 0 && column < tile.width;
        const Size at = (row * tile.width + column) * tile.channels + channel;
        line[x] = is_inside ? load(image + at) : splat(0);
      }
      transform_input_line(line, rows[y]);
    }
    for (Size x = 0; x < 6; ++x) {
      Vector line[6];
      transform_input_line({rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]},
                           line);
      for (Size y = 0; y < 6; ++y)
        store(line[y], tile.points + (y * 6 + x) * tile.point_stride + channel);
    }
  }
}

inline void winograd_output(const WinogradTile& given, float* image, const float* bias,
                            const float* residual, const Activation& activation) {
  const WinogradTile tile = given;
  const Epilogue epilogue(activation);
  // A tile at the image's edge is cut short.
  const Size height = std::min<Size>(4, tile.height - tile.row);
  const Size width = std::min<Size>(4, tile.width - tile.column);
  const Size corner = (tile.row * tile.width + tile.column) * tile.channels;
  for (Size channel = 0; channel < tile.channels; channel += kLanes) {
    Vector columns[6][4];
    for (Size x = 0; x < 6; ++x) {
      Vector line[6];
      for (Size y = 0; y < 6; ++y)
        line[y] = load(tile.points + (y * 6 + x) * tile.point_stride + channel);
      transform_output_line(line, columns[x]);
    }
    const Vector shift = bias != nullptr ? load(bias + channel) : splat(0);
    for (Size y = 0; y < height; ++y) {
      Vector line[4];
      transform_output_line({columns[0][y], columns[1][y], columns[2][y], columns[3][y],
                             columns[4][y], columns[5][y]},
                            line);
      for (Size x = 0; x < 4 && x < width; ++x) {
        const Size at = corner + (y * tile.width + x) * tile.channels + channel;
        Vector sum = line[x] + shift;
        if (residual != nullptr) sum += load(residual + at);
        store(clamp(sum, epilogue.low, epilogue.high), image + at);
      }
    }
  }
  if (!epilogue.needs_second_pass) return;
  for (Size y = 0; y < height; ++y) {
    float* row = image + corner + y * tile.width * tile.channels;
    activate(activation, row, row, width * tile.channels);
  }
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
