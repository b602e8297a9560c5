// The kernels of rows-inl.hpp, for an axis that isn't the innermost. Each lane has a column of its
// own, and the rows are read in order.
#if defined(STEPDOWN_CPU_COLUMNS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_COLUMNS_INL
#undef STEPDOWN_CPU_COLUMNS_INL
#else
#define STEPDOWN_CPU_COLUMNS_INL
#endif

#include "plugins/cpu/kernels/elementary-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// A number for each column.
class PerColumn {
 public:
  HWY_INLINE explicit PerColumn(float start = 0) { numbers_.fill(start); }

  [[nodiscard]] HWY_INLINE Vector at(Size column) const { return load(numbers_.data() + column); }
  HWY_INLINE void set(Size column, Vector value) { store(value, numbers_.data() + column); }

 private:
  std::array<float, Columns::kMaxCount> numbers_;
};

// Like LongSum, for each column.
class ColumnSums {
 public:
  HWY_INLINE void add(Size column, Vector term) {
    store(load(run_.data() + column) + term, run_.data() + column);
  }

  HWY_INLINE void end_row(Size row) {
    if (HWY_LIKELY((row + 1) % kRunLength != 0)) return;
    for (std::size_t i = 0; i < run_.size(); ++i) totals_[i] += run_[i];
    run_.fill(0);
  }

  [[nodiscard]] HWY_INLINE Vector at(Size column) const {
    std::array<float, kLanes> sums{};
    for (Size i = 0; i < kLanes; ++i)
      sums[i] = static_cast<float>(totals_[column + i] + run_[column + i]);
    return load(sums.data());
  }

 private:
  static constexpr Size kRunLength = 128;

  std::array<float, Columns::kMaxCount> run_{};
  std::array<double, Columns::kMaxCount> totals_{};
};

inline void softmax_of_columns(const Columns& given) {
  const auto [x, y, rows, stride, count] = given;
  PerColumn largest(-INFINITY);
  for (Size row = 0; row < rows; ++row) {
    for (Size c = 0; c < count; c += kLanes)
      largest.set(c, hn::Max(largest.at(c), load(x + row * stride + c, count - c)));
  }

  ColumnSums sums;
  for (Size row = 0; row < rows; ++row) {
    for (Size c = 0; c < count; c += kLanes) {
      const Vector power = exp_of_negative(load(x + row * stride + c, count - c) - largest.at(c));
      store(power, y + row * stride + c, count - c);
      sums.add(c, power);
    }
    sums.end_row(row);
  }

  PerColumn reciprocals;
  for (Size c = 0; c < count; c += kLanes) reciprocals.set(c, splat(1) / sums.at(c));
  for (Size row = 0; row < rows; ++row) {
    float* powers = y + row * stride;
    for (Size c = 0; c < count; c += kLanes)
      store(load(powers + c, count - c) * reciprocals.at(c), powers + c, count - c);
  }
}

inline void layer_norm_of_columns(const Columns& given, const float* scale, const float* shift,
                                  float epsilon) {
  const auto [x, y, rows, stride, count] = given;
  const Vector size = splat(static_cast<float>(rows));
  ColumnSums sums;
  for (Size row = 0; row < rows; ++row) {
    for (Size c = 0; c < count; c += kLanes) sums.add(c, load(x + row * stride + c, count - c));
    sums.end_row(row);
  }
  PerColumn means;
  for (Size c = 0; c < count; c += kLanes) means.set(c, sums.at(c) / size);

  ColumnSums offsets;
  ColumnSums squares;
  for (Size row = 0; row < rows; ++row) {
    for (Size c = 0; c < count; c += kLanes) {
      const Vector centred = load(x + row * stride + c, count - c) - means.at(c);
      offsets.add(c, centred);
      squares.add(c, centred * centred);
    }
    offsets.end_row(row);
    squares.end_row(row);
  }
  PerColumn errors;
  PerColumn factors;
  for (Size c = 0; c < count; c += kLanes) {
    const Vector error = offsets.at(c) / size;
    const Vector variance = at_least(squares.at(c) / size - error * error, 0);
    errors.set(c, error);
    factors.set(c, splat(1) / hn::Sqrt(variance + splat(epsilon)));
  }

  for (Size row = 0; row < rows; ++row) {
    const Vector row_scale = splat(scale[row]);
    const Vector row_shift = splat(shift[row]);
    for (Size c = 0; c < count; c += kLanes) {
      const Vector centred = load(x + row * stride + c, count - c) - means.at(c) - errors.at(c);
      const Vector result = hn::MulAdd(centred * factors.at(c), row_scale, row_shift);
      store(result, y + row * stride + c, count - c);
    }
  }
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
