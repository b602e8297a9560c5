// The positions of extremes and running sums, in vectors.
#if defined(STEPDOWN_CPU_SCANS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_SCANS_INL
#undef STEPDOWN_CPU_SCANS_INL
#else
#define STEPDOWN_CPU_SCANS_INL
#endif

#include "plugins/cpu/kernels/auxiliary/folds-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// An extreme is found first, and then looked for. If there is a NaN, it is the extreme, so a NaN
// always counts as found.

template <class Lanes>
HWY_INLINE auto is_found(Lanes numbers, Lanes extremes) {
  if constexpr (std::is_floating_point_v<hn::TFromV<Lanes>>) {
    return hn::Or(numbers == extremes, hn::IsNaN(numbers));
  } else {
    return numbers == extremes;
  }
}

template <class T>
HWY_INLINE Size find_among_few(const T* x, Size size, Size stride, T extreme) {
  Size position = 0;
  for (Size i = size; i-- > 0;) {
    const T number = x[i * stride];
    // In arithmetic, since a branch could not be predicted.
    const Size found = Size{number == extreme} | Size{arithmetic::is_nan(number)};
    position += (i - position) * found;
  }
  return position;
}

template <class T>
void find_in_lines(const T* x, Size size, Size lines, const T* extremes, Size* positions) {
  constexpr hn::ScalableTag<T> kTag;
  for (Size line = 0; line < lines; ++line, x += size) {
    const auto wanted = hn::Set(kTag, extremes[line]);
    Size done = 0;
    Size lane = -1;
    for (; lane < 0 && done + kLanesOf<T> <= size; done += kLanesOf<T>)
      lane = hn::FindFirstTrue(kTag, is_found(hn::LoadU(kTag, x + done), wanted));
    positions[line] = lane >= 0 ? done - kLanesOf<T> + lane
                                : done + find_among_few(x + done, size - done, 1, extremes[line]);
  }
}

// From the last row up, so that the first that has an extreme is the last to be noted.
template <class T>
void find_in_columns(const StridedMatrix<T>& x, Size rows, Size columns, const T* extremes,
                     Size* positions) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr hn::RebindToSigned<decltype(kTag)> kRowTag;
  using RowNumber = hn::TFromD<decltype(kRowTag)>;
  Size column = 0;
  for (; column + kLanesOf<T> <= columns; column += kLanesOf<T>) {
    const auto wanted = hn::LoadU(kTag, extremes + column);
    auto first = hn::Zero(kRowTag);
    for (Size row = rows; row-- > 0;) {
      const auto found = is_found(hn::LoadU(kTag, x.numbers + row * x.row_stride + column), wanted);
      const auto number = hn::Set(kRowTag, static_cast<RowNumber>(row));
      first = hn::IfThenElse(hn::RebindMask(kRowTag, found), number, first);
    }
    std::array<RowNumber, kLanesOf<T>> numbers;
    hn::StoreU(first, kRowTag, numbers.data());
    std::ranges::copy(numbers, positions + column);
  }
  for (; column < columns; ++column)
    positions[column] = find_among_few(x.numbers + column, rows, x.row_stride, extremes[column]);
}

// The compiler turns a block of a fixed size into vector code.
template <Size Count>
HWY_INLINE void add_block_to_sums(const float* __restrict x, double* __restrict sums,
                                  float* __restrict y) {
  for (Size i = 0; i < Count; ++i) {
    sums[i] += x[i];
    y[i] = static_cast<float>(sums[i]);
  }
}

inline void add_to_running_sums(const float* x, Size count, double* sums, float* y) {
  constexpr Size kBlock = 16;
  Size i = 0;
  for (; i + kBlock <= count; i += kBlock) add_block_to_sums<kBlock>(x + i, sums + i, y + i);
  for (; i < count; ++i) add_block_to_sums<1>(x + i, sums + i, y + i);
}

template <class T>
constexpr AxisKernels<T> kAxisKernels{kFoldKernels<T>, find_in_lines<T>, find_in_columns<T>};

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
