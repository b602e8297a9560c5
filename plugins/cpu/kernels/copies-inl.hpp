// Copies of matrices. Elements are moved as the unsigned integers of their width.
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

template <class Bits>
void copy_matrix(const MatrixCopy& given) {
  const MatrixCopy copy = given;  // A copy, which no store can change.
  const hn::ScalableTag<std::uint8_t> bytes;
  constexpr auto kVectorBytes = static_cast<Size>(hn::MaxLanes(bytes));
  constexpr Size kWidth = sizeof(Bits);
  const Size row_bytes = copy.columns * kWidth;
  // A call to memcpy costs more than a short row does.
  const bool uses_vectors = kVectorBytes > 1 && row_bytes >= kVectorBytes;
  for (Size row = 0; row < copy.rows; ++row) {
    const std::uint8_t* from = copy.from + row * copy.from_stride * kWidth;
    std::uint8_t* to = copy.to + row * copy.to_stride * kWidth;
    if (!uses_vectors) {
      std::memcpy(to, from, static_cast<std::size_t>(row_bytes));
      continue;
    }
    // The last vector may overlap the one before it.
    const Size last = row_bytes - kVectorBytes;
    for (Size i = 0; i < last; i += kVectorBytes)
      hn::StoreU(hn::LoadU(bytes, from + i), bytes, to + i);
    hn::StoreU(hn::LoadU(bytes, from + last), bytes, to + last);
  }
}

// Along the longer side.
template <class Bits>
void transpose_one_by_one(const MatrixCopy& given, Range rows, Range columns) {
  const MatrixCopy copy = given;
  const auto move = [&](Size row, Size column) {
    std::memcpy(copy.to + (column * copy.to_stride + row) * Size{sizeof(Bits)},
                copy.from + (row * copy.from_stride + column) * Size{sizeof(Bits)}, sizeof(Bits));
  };
  if (rows.size() > columns.size()) {
    for (Size column = columns.begin; column < columns.end; ++column) {
      for (Size row = rows.begin; row < rows.end; ++row) move(row, column);
    }
    return;
  }
  for (Size row = rows.begin; row < rows.end; ++row) {
    for (Size column = columns.begin; column < columns.end; ++column) move(row, column);
  }
}

// The elements in 128 bits.
template <class Bits>
inline constexpr Size kSquareSide = 16 / sizeof(Bits);

// Interleaving the upper half of the rows with the lower half moves the top bit of an element's row
// number to the bottom of its column number, and the other way round. After one such round for each
// bit, the two numbers have changed places.
template <class Bits>
HWY_INLINE void transpose_square(const MatrixCopy& copy, Size row, Size column) {
  constexpr Size kSide = kSquareSide<Bits>;
#if HWY_TARGET == HWY_SCALAR
  transpose_one_by_one<Bits>(copy, {row, row + kSide}, {column, column + kSide});
#else
  constexpr Size kWidth = sizeof(Bits);
  const hn::FixedTag<std::uint8_t, 16> bytes;
  const hn::FixedTag<Bits, kSide> elements;
  std::array<hn::Vec<decltype(elements)>, kSide> rows;
#pragma GCC unroll 16
  for (Size i = 0; i < kSide; ++i) {
    const std::uint8_t* from = copy.from + ((row + i) * copy.from_stride + column) * kWidth;
    rows[i] = hn::BitCast(elements, hn::LoadU(bytes, from));
  }
#pragma GCC unroll 4
  for (Size bit = 1; bit < kSide; bit *= 2) {
    const auto before = rows;
#pragma GCC unroll 8
    for (Size i = 0; i < kSide / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(elements, before[i], before[i + kSide / 2]);
      rows[2 * i + 1] = hn::InterleaveUpper(elements, before[i], before[i + kSide / 2]);
    }
  }
#pragma GCC unroll 16
  for (Size i = 0; i < kSide; ++i) {
    std::uint8_t* to = copy.to + ((column + i) * copy.to_stride + row) * kWidth;
    hn::StoreU(hn::BitCast(bytes, rows[i]), bytes, to);
  }
#endif
}

// In strips that are a cache line wide, so that each line on either side is fetched once.
template <class Bits>
void transpose_matrix(const MatrixCopy& given) {
  constexpr Size kSide = kSquareSide<Bits>;
  constexpr Size kStripRows = kCacheLineBytes / sizeof(Bits);
  const MatrixCopy copy = given;
  const Size whole_rows = copy.rows / kSide * kSide;
  const Size whole_columns = copy.columns / kSide * kSide;
  for (Size top = 0; top < whole_rows; top += kStripRows) {
    const Size bottom = std::min(top + kStripRows, whole_rows);
    for (Size column = 0; column < whole_columns; column += kSide) {
      for (Size row = top; row < bottom; row += kSide) transpose_square<Bits>(copy, row, column);
    }
  }
  transpose_one_by_one<Bits>(copy, {0, whole_rows}, {whole_columns, copy.columns});
  transpose_one_by_one<Bits>(copy, {whole_rows, copy.rows}, {0, copy.columns});
}

template <class Bits>
inline constexpr MatrixKernels kMatrixKernels{.copy = copy_matrix<Bits>,
                                              .transpose = transpose_matrix<Bits>};

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
