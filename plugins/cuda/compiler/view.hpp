// Where the elements of a value lie. Transposes, slices and most reshapes only change this.
#pragma once

#include "common/strides.hpp"
#include "plugins/cuda/kernels/parameters.hpp"

namespace stepdown::cuda {

// The kernels that count in 32 bits take offsets up to this, which leaves room for a step past one.
inline constexpr Index kMaxSmallIndex = Index{1} << 30;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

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
  [[nodiscard]] bool has_small_offsets() const;

  // A vector is kVectorBytes of neighbouring elements, at a multiple of that. Storages start on
  // one.
  [[nodiscard]] Index vector_length() const { return kVectorBytes / width(); }
  [[nodiscard]] bool starts_on_a_vector() const { return offset % vector_length() == 0; }
  // Whether each run along this axis is whole vectors.
  [[nodiscard]] bool has_vectors_along(std::size_t axis) const;

  // The part of shape `size` that begins at `starts`.
  [[nodiscard]] View part(const Shape& starts, Shape size) const;
  // With only these axes, in this order.
  [[nodiscard]] View select(const strides::Order& axes) const;
  // With the last two axes swapped.
  [[nodiscard]] View transposed() const;
  [[nodiscard]] View broadcast(const Shape& to) const;
  // As unsigned integers of the same width.
  [[nodiscard]] View bits() const;

  // For its elements in row-major order. Throws `op.unsupported` if it takes too many axes.
  [[nodiscard]] Indexer indexer() const;
};

}  // namespace stepdown::cuda
