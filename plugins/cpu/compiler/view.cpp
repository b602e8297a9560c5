#include "plugins/cpu/compiler/view.hpp"

#include "common/axes.hpp"
#include "common/strides.hpp"

namespace stepdown::onednn {
namespace {

struct Blocking {
  std::int64_t block;
  std::array<Tag, 3> tags;  // For 1 to 3 spatial axes.
};

constexpr Blocking kBlockings[] = {{16, {Tag::nCw16c, Tag::nChw16c, Tag::nCdhw16c}},
                                   {8, {Tag::nCw8c, Tag::nChw8c, Tag::nCdhw8c}},
                                   {4, {Tag::nCw4c, Tag::nChw4c, Tag::nCdhw4c}}};

}  // namespace

Layout Layout::row_major(const Shape& shape) { return {shape, plugin::dense_strides(shape)}; }

Layout Layout::channels_last(const Shape& shape) {
  return ordered(shape, strides::channels_last_order(shape.size()));
}

Layout Layout::ordered(const Shape& shape, const std::vector<std::size_t>& order) {
  return {shape, strides::dense_in(shape, order)};
}

std::optional<Layout> Layout::of(const Desc& desc, const Shape& shape) {
  std::vector<Layout> known{channels_last(shape), row_major(shape)};
  for (const Blocking& blocking : kBlockings) known.push_back({shape, {}, blocking.block});
  for (Layout& layout : known) {
    if (layout.desc() == desc) return std::move(layout);
  }
  return std::nullopt;
}

Desc Layout::desc() const {
  for (const Blocking& blocking : kBlockings) {
    if (blocking.block == block) return floats(shape, blocking.tags.at(shape.size() - 3));
  }
  return floats(shape, strides);
}

std::int64_t Layout::stored_count() const {
  const std::int64_t count = element_count(shape);
  return block == 0 ? count : count / shape[1] * ((shape[1] + block - 1) / block * block);
}

bool Layout::same_as(const Layout& other) const {
  return shape == other.shape && block == other.block &&
         (block != 0 || strides::same(shape, strides, other.strides));
}

bool Layout::is_dense() const { return block != 0 || same_as(ordered(shape, order())); }

std::vector<std::size_t> Layout::order() const {
  return block != 0 ? strides::row_major_order(shape.size()) : strides::order_of(shape, strides);
}

std::optional<Layout> Layout::reshaped(const Shape& to) const {
  if (block != 0) {
    const bool one_pixel = element_count(shape) == shape[0] * shape[1];
    return one_pixel && !is_padded() ? std::optional(row_major(to)) : std::nullopt;
  }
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

}  // namespace stepdown::onednn
