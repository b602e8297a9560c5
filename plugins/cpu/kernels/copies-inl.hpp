// Copies of matrices whose elements have 4 bytes. They are moved as floats, but never computed
// with, so any bits survive.
#if defined(STEPDOWN_CPU_COPIES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_COPIES_INL
#undef STEPDOWN_CPU_COPIES_INL
#else
#define STEPDOWN_CPU_COPIES_INL
#endif

#include <cstring>

#include "plugins/cpu/kernels/tuning.hpp"
#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

inline void copy_matrix(const MatrixCopy& given) {
  const MatrixCopy copy = given;  // A copy, which no store can change.
  // A call to memcpy costs more than a short row does.
  const bool has_short_rows = kLanes > 1 && copy.columns >= kLanes && copy.columns <= 32 * kLanes;
  for (Size row = 0; row < copy.rows; ++row) {
    const float* from = copy.from + row * copy.from_stride;
    float* to = copy.to + row * copy.to_stride;
    if (!has_short_rows) {
      std::memcpy(to, from, static_cast<std::size_t>(copy.columns) * sizeof(float));
      continue;
    }
    // The last vector may overlap the one before it.
    const Size last = copy.columns - kLanes;
    for (Size column = 0; column < last; column += kLanes) store(load(from + column), to + column);
    store(load(from + last), to + last);
  }
}

inline void transpose_one_by_one(const MatrixCopy& copy, Range rows, Range columns) {
  for (Size row = rows.begin; row < rows.end; ++row) {
    for (Size column = columns.begin; column < columns.end; ++column) {
      std::memcpy(copy.to + column * copy.to_stride + row,
                  copy.from + row * copy.from_stride + column, sizeof(float));
    }
  }
}

// Of the 4x4 elements from this one on.
HWY_INLINE void transpose_square(const MatrixCopy& copy, Size row, Size column) {
#if HWY_TARGET == HWY_SCALAR
  transpose_one_by_one(copy, {row, row + 4}, {column, column + 4});
#else
  const hn::FixedTag<float, 4> four;
  const float* from = copy.from + row * copy.from_stride + column;
  const auto row_0 = hn::LoadU(four, from);
  const auto row_1 = hn::LoadU(four, from + copy.from_stride);
  const auto row_2 = hn::LoadU(four, from + 2 * copy.from_stride);
  const auto row_3 = hn::LoadU(four, from + 3 * copy.from_stride);
  const auto left_02 = hn::InterleaveLower(four, row_0, row_2);
  const auto left_13 = hn::InterleaveLower(four, row_1, row_3);
  const auto right_02 = hn::InterleaveUpper(four, row_0, row_2);
  const auto right_13 = hn::InterleaveUpper(four, row_1, row_3);
  float* to = copy.to + column * copy.to_stride + row;
  hn::StoreU(hn::InterleaveLower(four, left_02, left_13), four, to);
  hn::StoreU(hn::InterleaveUpper(four, left_02, left_13), four, to + copy.to_stride);
  hn::StoreU(hn::InterleaveLower(four, right_02, right_13), four, to + 2 * copy.to_stride);
  hn::StoreU(hn::InterleaveUpper(four, right_02, right_13), four, to + 3 * copy.to_stride);
#endif
}

// In strips that are a cache line wide, so that each line on either side is fetched once.
inline void transpose_matrix(const MatrixCopy& given) {
  const MatrixCopy copy = given;
  const Size whole_rows = copy.rows / 4 * 4;
  const Size whole_columns = copy.columns / 4 * 4;
  for (Size top = 0; top < whole_rows; top += kCacheLineFloats) {
    const Size bottom = std::min(top + kCacheLineFloats, whole_rows);
    for (Size column = 0; column < whole_columns; column += 4) {
      for (Size row = top; row < bottom; row += 4) transpose_square(copy, row, column);
    }
  }
  for (Size column = whole_columns; column < copy.columns; ++column)
    transpose_one_by_one(copy, {0, whole_rows}, {column, column + 1});
  transpose_one_by_one(copy, {whole_rows, copy.rows}, {0, copy.columns});
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
