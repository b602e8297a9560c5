#include "plugins/onednn/view.hpp"

namespace stepdown::onednn {
namespace {

struct Blocking {
  std::int64_t block;
  std::array<Tag, 3> tags;  // For 1 to 3 spatial axes.
};

constexpr Blocking kBlockings[] = {{16, {Tag::nCw16c, Tag::nChw16c, Tag::nCdhw16c}},
                                   {8, {Tag::nCw8c, Tag::nChw8c, Tag::nCdhw8c}},
                                   {4, {Tag::nCw4c, Tag::nChw4c, Tag::nCdhw4c}}};

std::vector<std::size_t> axes_in_order(std::size_t rank) {
  std::vector<std::size_t> axes(rank);
  std::iota(axes.begin(), axes.end(), std::size_t{0});
  return axes;
}

}  // namespace

Layout Layout::row_major(const Shape& shape) { return {shape, plugin::dense_strides(shape)}; }

Layout Layout::channels_last(const Shape& shape) {
  std::vector<std::size_t> order = axes_in_order(shape.size());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return ordered(shape, order);
}

Layout Layout::ordered(const Shape& shape, const std::vector<std::size_t>& order) {
  Layout layout{shape, Shape(shape.size())};
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    layout.strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return layout;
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
  if (shape != other.shape || block != other.block) return false;
  for (std::size_t axis = 0; block == 0 && axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

bool Layout::is_dense() const { return block != 0 || same_as(ordered(shape, order())); }

std::vector<std::size_t> Layout::order() const {
  std::vector<std::size_t> axes = axes_in_order(shape.size());
  // An axis that is broadcast says nothing about the order.
  const auto broadcast = [&](std::size_t axis) { return strides[axis] == 0 && shape[axis] > 1; };
  if (block != 0 || std::any_of(axes.begin(), axes.end(), broadcast)) return axes;
  std::stable_sort(axes.begin(), axes.end(), [&](std::size_t a, std::size_t b) {
    return std::abs(strides[a]) > std::abs(strides[b]);
  });
  return axes;
}

std::optional<Layout> Layout::reshaped(const Shape& to) const {
  if (block != 0) {
    const bool one_pixel = element_count(shape) == shape[0] * shape[1];
    return one_pixel && !is_padded() ? std::optional(row_major(to)) : std::nullopt;
  }
  // From the innermost axis out, deal runs of evenly spaced elements to the new axes.
  Layout result{to, Shape(to.size(), 1)};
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
    result.strides[axis] = stride;
    stride *= to[axis];
    run /= to[axis];
  }
  return result;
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
