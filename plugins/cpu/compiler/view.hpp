// Where the elements of a value lie.
#pragma once

#include "plugins/onednn/library.hpp"

namespace stepdown::onednn {

// A place in one of a program's storages.
struct Place {
  std::size_t storage = 0;
  std::int64_t offset = 0;  // In bytes.
};

struct Layout {
  Shape shape{};
  // In elements. May be 0 or negative. Unused if `block` is set.
  Shape strides{};
  // oneDNN's [batch, channels / block, spatial..., block], with the channels padded by zeros.
  std::int64_t block = 0;

  static Layout row_major(const Shape& shape);
  static Layout channels_last(const Shape& shape);
  // Dense, with the axes in this order from outermost to innermost.
  static Layout ordered(const Shape& shape, const std::vector<std::size_t>& order);
  // Nothing if it is none of the layouts above, nor a blocked one.
  static std::optional<Layout> of(const Desc& desc, const Shape& shape);

  [[nodiscard]] Desc desc() const;  // As float32.
  [[nodiscard]] std::int64_t stored_count() const;
  [[nodiscard]] bool is_padded() const { return block != 0 && shape[1] % block != 0; }
  [[nodiscard]] bool same_as(const Layout& other) const;
  [[nodiscard]] bool is_row_major() const { return same_as(row_major(shape)); }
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
  // For a strided view: the part of shape `shape` that begins at `starts`.
  [[nodiscard]] View part(const Shape& starts, Shape shape) const;
  [[nodiscard]] View transposed(const std::vector<std::size_t>& axes) const;
  [[nodiscard]] View broadcast(const Shape& shape) const;
};

}  // namespace stepdown::onednn
