#include "plugins/cpu/compiler/view.hpp"

#include "common/axes.hpp"
#include "common/strides.hpp"

namespace stepdown::cpu {

Layout Layout::row_major(const Shape& shape) { return {shape, plugin::dense_strides(shape)}; }

Layout Layout::channels_last(const Shape& shape) {
  return ordered(shape, strides::channels_last_order(shape.size()));
}

Layout Layout::ordered(const Shape& shape, const std::vector<std::size_t>& order) {
  return {shape, strides::dense_in(shape, order)};
}

bool Layout::same_as(const Layout& other) const {
  return shape == other.shape && strides::same(shape, strides, other.strides);
}

bool Layout::is_row_major() const {
  Size dense_stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != dense_stride) return false;
    dense_stride *= shape[axis];
  }
  return true;
}

bool Layout::is_dense() const { return is_row_major() || same_as(ordered(shape, order())); }

std::vector<std::size_t> Layout::order() const { return strides::order_of(shape, strides); }

std::optional<Layout> Layout::reshaped(const Shape& to) const {
  std::optional<Shape> kept = strides::reshaped(shape, strides, to);
  return kept ? std::optional(Layout{to, std::move(*kept)}) : std::nullopt;
}

View View::part(const Shape& starts, Shape shape) const {
  View view = with({std::move(shape), layout.strides});
  for (std::size_t axis = 0; axis < starts.size(); ++axis) {
    view.place.offset += starts[axis] * layout.strides[axis] * width();
  }
  return view;
}

View View::transposed(const std::vector<std::size_t>& axes) const {
  Layout moved;
  for (const std::size_t axis : axes) {
    moved.shape.push_back(layout.shape[axis]);
    moved.strides.push_back(layout.strides[axis]);
  }
  return with(std::move(moved));
}

View View::broadcast(const Shape& shape) const {
  return with({shape, plugin::broadcast_strides(layout.shape, layout.strides, shape.size())});
}

}  // namespace stepdown::cpu
