#include "plugins/cuda/compiler/view.hpp"

#include <stepdown/plugin/failure.hpp>
#include <stepdown/plugin/graph.hpp>

#include "common/axes.hpp"

namespace stepdown::cuda {

bool View::is_dense_in(const strides::Order& axes) const {
  return strides::same(shape, strides, strides::dense_in(shape, axes));
}

bool View::is_row_major() const { return is_dense_in(strides::row_major_order(shape.size())); }

bool View::has_small_offsets() const {
  Index reach = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    reach += (shape[axis] - 1) * std::abs(strides[axis]);
  return std::max(reach, count()) <= kMaxSmallIndex;
}

bool View::has_vectors_along(std::size_t axis) const {
  for (std::size_t other = 0; other < shape.size(); ++other) {
    if (other != axis && shape[other] > 1 && strides[other] % vector_length() != 0) return false;
  }
  return starts_on_a_vector() && strides[axis] == 1 && shape[axis] % vector_length() == 0;
}

View View::part(const Shape& starts, Shape size) const {
  const Index skipped = std::inner_product(starts.begin(), starts.end(), strides.begin(), Index{0});
  return {storage, offset + skipped, type, std::move(size), strides};
}

View View::select(const strides::Order& axes) const {
  View selected{storage, offset, type};
  for (const std::size_t axis : axes) {
    selected.shape.push_back(shape[axis]);
    selected.strides.push_back(strides[axis]);
  }
  return selected;
}

View View::transposed() const {
  strides::Order axes = strides::row_major_order(shape.size());
  std::swap(axes.end()[-1], axes.end()[-2]);
  return select(axes);
}

View View::broadcast(const Shape& to) const {
  return {storage, offset, type, to, plugin::broadcast_strides(shape, strides, to.size())};
}

View View::bits() const {
  View same = *this;
  for (const TypeInfo& info : kTypes) {
    if (info.kind == 'u' && info.bytes == type_info(type).bytes) same.type = info.type;
  }
  return same;
}

Indexer View::indexer() const {
  Shape sizes;
  Indexer made;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!sizes.empty() && strides[axis] == sizes.back() * made.strides[sizes.size() - 1]) {
      sizes.back() *= shape[axis];
    } else if (sizes.size() < kMostAxes) {
      made.strides[sizes.size()] = strides[axis];
      sizes.push_back(shape[axis]);
    } else {
      throw plugin::Failure(STEPDOWN_UNSUPPORTED,
                            plugin::unsupported("a tensor of " + shape_text(shape),
                                                "at most 8 axes that don't merge"));
    }
  }
  made.rank = std::max(static_cast<int>(sizes.size()), 1);
  std::transform(sizes.begin(), sizes.end(), made.sizes, Divisor::of);
  return made;
}

}  // namespace stepdown::cuda
