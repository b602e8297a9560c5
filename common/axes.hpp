// Where the elements of a dense tensor lie.
#pragma once

#include <stepdown/types.hpp>

namespace stepdown::plugin {

// The strides, in elements, of a dense row-major tensor.
inline Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

// The strides that read a tensor as if it had been broadcast to `rank` axes.
inline Shape broadcast_strides(const Shape& shape, const Shape& strides, std::size_t rank) {
  Shape result(rank, 0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result[rank - shape.size() + axis] = strides[axis];
  }
  return result;
}

// A dense tensor seen as [outer, size, inner] around one axis.
struct AxisSplit {
  std::int64_t outer;
  std::int64_t size;
  std::int64_t inner;

  AxisSplit(const Shape& shape, std::size_t axis)
      : outer(element_count(std::span(shape).first(axis))),
        size(shape[axis]),
        inner(element_count(std::span(shape).subspan(axis + 1))) {}
};

}  // namespace stepdown::plugin
