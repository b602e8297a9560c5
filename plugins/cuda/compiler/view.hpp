// Where the elements of a value lie. Transposes, slices and most reshapes only change this.
#pragma once

#include "common/strides.hpp"
#include "plugins/cuda/kernels/parameters.hpp"

namespace stepdown::cuda {

struct View {
  std::size_t storage = 0;
  Index offset = 0;  // In elements.
  Type type = 0;
  Shape shape{};
  Shape strides{};

  [[nodiscard]] Index count() const { return element_count(shape); }
  [[nodiscard]] Index width() const { return static_cast<Index>(type_info(type).bytes); }
  [[nodiscard]] strides::Order order() const { return strides::order_of(shape, strides); }
  [[nodiscard]] bool is_dense_in(const strides::Order& axes) const;
  [[nodiscard]] bool is_row_major() const;

  // The part of shape `size` that begins at `starts`.
  [[nodiscard]] View part(const Shape& starts, Shape size) const;
  // With only these axes, in this order.
  [[nodiscard]] View select(const strides::Order& axes) const;
  [[nodiscard]] View broadcast(const Shape& to) const;
  // As unsigned integers of the same width.
  [[nodiscard]] View bits() const;

  // For its elements in row-major order. Throws `op.unsupported` if it takes too many axes.
  [[nodiscard]] Indexer indexer() const;
};

}  // namespace stepdown::cuda
