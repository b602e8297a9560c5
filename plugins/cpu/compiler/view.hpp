// Where the elements of a value lie.
#pragma once

#include <optional>

#include <stepdown/plugin/graph.hpp>

#include "plugins/cpu/kernels/sizes.hpp"

namespace stepdown::cpu {

// A place in one of a program's storages.
struct Place {
  std::size_t storage = 0;
  std::int64_t offset = 0;  // In bytes.
};

struct Layout {
  Shape shape{};
  Shape strides{};  // In elements. May be 0 or negative.

  static Layout row_major(const Shape& shape);
  static Layout channels_last(const Shape& shape);
  // Dense, with the axes in this order from outermost to innermost.
  static Layout ordered(const Shape& shape, const std::vector<std::size_t>& order);

  [[nodiscard]] std::int64_t count() const { return element_count(shape); }
  [[nodiscard]] bool same_as(const Layout& other) const;
  [[nodiscard]] bool is_row_major() const;
  [[nodiscard]] bool is_channels_last() const { return same_as(channels_last(shape)); }
  // Its elements fill one run of memory, in whatever order.
  [[nodiscard]] bool is_dense() const;
  // The axes from outermost to innermost.
  [[nodiscard]] std::vector<std::size_t> order() const;
  // The same elements under another shape, if that takes no copy.
  [[nodiscard]] std::optional<Layout> reshaped(const Shape& to) const;
};

struct View {
  Place place{};
  Type type = 0;
  Layout layout{};

  [[nodiscard]] const Shape& shape() const { return layout.shape; }
  [[nodiscard]] std::int64_t width() const {
    return static_cast<std::int64_t>(type_info(type).bytes);
  }
  [[nodiscard]] View with(Layout other) const { return {place, type, std::move(other)}; }
  // The part of shape `shape` that begins at `starts`.
  [[nodiscard]] View part(const Shape& starts, Shape shape) const;
  [[nodiscard]] View transposed(const std::vector<std::size_t>& axes) const;
  [[nodiscard]] View broadcast(const Shape& shape) const;
};

}  // namespace stepdown::cpu
