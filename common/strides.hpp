// Tensors whose elements lie at even steps along each axis. A step may be 0 or negative.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>

#include <stepdown/types.hpp>

namespace stepdown::strides {

// Axes, from the outermost to the innermost.
using Order = std::vector<std::size_t>;

inline Order row_major_order(std::size_t rank) {
  Order axes(rank);
  std::iota(axes.begin(), axes.end(), std::size_t{0});
  return axes;
}

inline Order channels_last_order(std::size_t rank) {
  Order axes = row_major_order(rank);
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

inline Order order_of(const Shape& shape, const Shape& strides) {
  Order axes = row_major_order(shape.size());
  // An axis that is broadcast says nothing about the order.
  const auto broadcast = [&](std::size_t axis) { return strides[axis] == 0 && shape[axis] > 1; };
  if (std::any_of(axes.begin(), axes.end(), broadcast)) return axes;
  std::sort(axes.begin(), axes.end(), [&](std::size_t a, std::size_t b) {
    return std::pair(-std::abs(strides[a]), a) < std::pair(-std::abs(strides[b]), b);
  });
  return axes;
}

inline Shape dense_in(const Shape& shape, const Order& order) {
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return strides;
}

inline bool same(const Shape& shape, const Shape& a, const Shape& b) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

// The strides of the same elements under another shape, if that takes no copy.
inline std::optional<Shape> reshaped(const Shape& shape, const Shape& strides, const Shape& to) {
  // From the innermost axis out, deal runs of evenly spaced elements to the new axes.
  Shape result(to.size(), 1);
  std::size_t old_axis = shape.size();
  std::int64_t run = 1;
  std::int64_t stride = 1;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    while (run % to[axis] != 0) {
      if (shape[--old_axis] == 1) continue;
      if (run == 1) stride = strides[old_axis];
      if (strides[old_axis] != stride * run) return std::nullopt;
      run *= shape[old_axis];
    }
    result[axis] = stride;
    stride *= to[axis];
    run /= to[axis];
  }
  return result;
}

}  // namespace stepdown::strides
