// Sums, minima and maxima along an axis, for several element types. A NaN comes out as a NaN.
#if defined(STEPDOWN_CPU_FOLDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_FOLDS_INL
#undef STEPDOWN_CPU_FOLDS_INL
#else
#define STEPDOWN_CPU_FOLDS_INL
#endif

#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/kernels/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

template <class T>
inline constexpr auto kLanesOf = static_cast<Size>(hn::MaxLanes(hn::ScalableTag<T>()));

template <Fold How, class T>
HWY_INLINE T fold_two(T a, T b) {
  if constexpr (How == Fold::kSum) return arithmetic::kAdd(a, b);
  if constexpr (How == Fold::kMin) return arithmetic::kMin(a, b);
  return arithmetic::kMax(a, b);
}

// One vector's totals. Min and Max can lose a NaN, so those are tracked apart.
template <Fold How, class T>
class FoldedVector {
 public:
  HWY_INLINE FoldedVector() : total_(hn::Zero(kTag)), nans_(hn::Zero(kTag)) {}

  HWY_INLINE void start(const T* from) {
    total_ = hn::LoadU(kTag, from);
    note_nans(total_);
  }

  HWY_INLINE void add(const T* from) {
    const Lanes term = hn::LoadU(kTag, from);
    total_ = joined(total_, term);
    note_nans(term);
  }

  HWY_INLINE void add(const FoldedVector& other) {
    total_ = joined(total_, other.total_);
    nans_ = hn::Or(nans_, other.nans_);
  }

  // A float whose bits are all set is a NaN.
  HWY_INLINE void store_to(T* to) const { hn::StoreU(hn::Or(total_, nans_), kTag, to); }

  [[nodiscard]] HWY_INLINE T of_all_lanes() const {
    if constexpr (How == Fold::kSum) {
      return hn::GetLane(hn::SumOfLanes(kTag, total_));
    } else {
      if (!hn::AllFalse(kTag, hn::MaskFromVec(nans_))) return std::numeric_limits<T>::quiet_NaN();
      return hn::GetLane(How == Fold::kMin ? hn::MinOfLanes(kTag, total_)
                                           : hn::MaxOfLanes(kTag, total_));
    }
  }

 private:
  static constexpr hn::ScalableTag<T> kTag{};
  using Lanes = hn::Vec<hn::ScalableTag<T>>;

  static HWY_INLINE Lanes joined(Lanes a, Lanes b) {
    if constexpr (How == Fold::kSum) return a + b;
    if constexpr (How == Fold::kMin) return hn::Min(a, b);
    return hn::Max(a, b);
  }

  HWY_INLINE void note_nans([[maybe_unused]] Lanes term) {
    if constexpr (How != Fold::kSum && std::is_floating_point_v<T>)
      nans_ = hn::Or(nans_, hn::VecFromMask(kTag, hn::IsNaN(term)));
  }

  Lanes total_;
  Lanes nans_;
};

// Enough independent totals to keep the adders busy.
inline constexpr Size kFoldedAtOnce = 4;

template <Fold How, class T>
HWY_INLINE T fold_line(const T* x, Size size) {
  constexpr Size kStep = kLanesOf<T>;
  Size done = 1;
  T total = x[0];
  if (size >= kStep) {
    FoldedVector<How, T> totals[kFoldedAtOnce];
    totals[0].start(x);
    done = kStep;
    if (size >= kFoldedAtOnce * kStep) {
#pragma GCC unroll 4
      for (Size v = 1; v < kFoldedAtOnce; ++v) totals[v].start(x + v * kStep);
      for (done *= kFoldedAtOnce; done + kFoldedAtOnce * kStep <= size;
           done += kFoldedAtOnce * kStep) {
#pragma GCC unroll 4
        for (Size v = 0; v < kFoldedAtOnce; ++v) totals[v].add(x + done + v * kStep);
      }
#pragma GCC unroll 4
      for (Size v = 1; v < kFoldedAtOnce; ++v) totals[0].add(totals[v]);
    }
    for (; done + kStep <= size; done += kStep) totals[0].add(x + done);
    total = totals[0].of_all_lanes();
  }
  for (; done < size; ++done) total = fold_two<How>(total, x[done]);
  return total;
}

template <Fold How, class T>
void fold_each_line(const T* x, Size size, Size lines, T* y) {
  for (Size line = 0; line < lines; ++line) y[line] = fold_line<How>(x + line * size, size);
}

template <Fold How, Size Vectors, class T>
HWY_INLINE void fold_vectors(const RowsToFold<T>& rows, Size column, T* y) {
  FoldedVector<How, T> totals[Vectors];
#pragma GCC unroll 4
  for (Size v = 0; v < Vectors; ++v) totals[v].start(rows.first + column + v * kLanesOf<T>);
  for (Size row = 0; row < rows.other_count; ++row) {
    const T* terms = rows.others + row * rows.stride + column;
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v) totals[v].add(terms + v * kLanesOf<T>);
  }
#pragma GCC unroll 4
  for (Size v = 0; v < Vectors; ++v) totals[v].store_to(y + column + v * kLanesOf<T>);
}

template <Fold How, class T>
HWY_INLINE void fold_rows_inline(RowsToFold<T> rows, T* y) {
  constexpr Size kStep = kLanesOf<T>;
  Size column = 0;
  for (; column + kFoldedAtOnce * kStep <= rows.columns; column += kFoldedAtOnce * kStep)
    fold_vectors<How, kFoldedAtOnce>(rows, column, y);
  for (; column + kStep <= rows.columns; column += kStep) fold_vectors<How, 1>(rows, column, y);
  // The last vector does some columns again, unless their first terms are gone.
  if (column > 0 && column < rows.columns && rows.first != y)
    return fold_vectors<How, 1>(rows, rows.columns - kStep, y);
  for (; column < rows.columns; ++column) {
    T total = rows.first[column];
    for (Size row = 0; row < rows.other_count; ++row)
      total = fold_two<How>(total, rows.others[row * rows.stride + column]);
    y[column] = total;
  }
}

template <Fold How, class T>
void fold_rows(const RowsToFold<T>& rows, T* y) {
  fold_rows_inline<How>(rows, y);
}

// In the order of Fold.
template <class T>
constexpr std::array<FoldKernels<T>, 3> kFoldKernels{
    {{fold_each_line<Fold::kSum, T>, fold_rows<Fold::kSum, T>},
     {fold_each_line<Fold::kMin, T>, fold_rows<Fold::kMin, T>},
     {fold_each_line<Fold::kMax, T>, fold_rows<Fold::kMax, T>}}};

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
