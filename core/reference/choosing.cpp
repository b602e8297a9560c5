// Choosing elements: by their indices, by their size, and boxes by their overlap.

#include <cstring>
#include <numeric>

#include <stepdown/plugin/failure.hpp>

#include "common/boxes.hpp"
#include "core/reference/kernel.hpp"

namespace stepdown::core::reference {
namespace {

using Size = std::int64_t;

// Calls visitor(i, offset) for the i-th of `positions`, with the offset in x that its index names.
template <class Visitor>
void for_each_indexed(const Call& call, const Shape& positions, const Visitor& visitor) {
  const Shape& x = call.inputs[0].shape();
  const std::size_t axis = call.attributes.axis();
  const Reader<Size> indices(call.inputs[1]);
  std::array strides{plugin::dense_strides(x), broadcast_to(call.inputs[1].shape(), x.size())};
  const Size axis_stride = std::exchange(strides[0][axis], 0);
  for_each_position(positions, strides, [&](Size i, const auto& at) {
    const Size index = indices[at[1]];
    if (index < -x[axis] || index >= x[axis])
      throw plugin::index_out_of_range(index, x[axis], call.node);
    visitor(i, at[0] + (index < 0 ? index + x[axis] : index) * axis_stride);
  });
}

template <class T>
void combine_updates(const Call& call, Op op) {
  const Reader<T> x(call.inputs[0]);
  const Reader<T> updates(call.inputs[2]);
  const Writer<T> y(call);
  // What has been joined so far, before it was rounded to the output's type.
  std::vector<T> totals(static_cast<std::size_t>(call.type.count()));
  for (Size i = 0; i < std::ssize(totals); ++i) totals[i] = x[i];
  for_each_indexed(call, call.inputs[2].shape(), [&](Size i, Size offset) {
    totals[offset] = combine(op, totals[offset], updates[i]);
    y.set(offset, totals[offset]);
  });
}

template <class T>
void sort_lines(const Call& call) {
  const AxisSplit from(call.inputs[0].shape(), call.attributes.axis());
  const Size kept = call.type.shape[call.attributes.axis()];
  const bool largest = call.attributes.integer(STEPDOWN_ATTR_LARGEST) != 0;
  const auto is_below = [](T a, T b) { return a < b || (is_nan(b) && !is_nan(a)); };
  const auto comes_first = [&](const std::pair<T, Size>& a, const std::pair<T, Size>& b) {
    if (is_below(a.first, b.first)) return !largest;
    return is_below(b.first, a.first) ? largest : a.second < b.second;
  };

  const Reader<T> x(call.inputs[0]);
  const Writer<Size> y(call);
  std::vector<std::pair<T, Size>> line(static_cast<std::size_t>(from.size));
  for (Size outer = 0; outer < from.outer; ++outer) {
    for (Size inner = 0; inner < from.inner; ++inner) {
      for (Size i = 0; i < from.size; ++i)
        line[i] = {x[(outer * from.size + i) * from.inner + inner], i};
      std::partial_sort(line.begin(), line.begin() + kept, line.end(), comes_first);
      for (Size i = 0; i < kept; ++i)
        y.set((outer * kept + i) * from.inner + inner, line[i].second);
    }
  }
}

template <class T>
bool overlap_too_much(const plugin::Box<T>& a, const plugin::Box<T>& b, T max_overlap) {
  const T height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const T width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const T shared = height > 0 && width > 0 ? height * width : 0;
  return shared > 0 && shared / (a.area + b.area - shared) > max_overlap;
}

// In the operands' own precision, since models have overlaps that equal the limit exactly.
template <class T>
void suppress_in(const Call& call) {
  const Reader<T> corners(call.inputs[0]);
  const Reader<T> scores(call.inputs[1]);
  const T max_overlap = Reader<T>(call.inputs[2])[0];
  const T min_score = Reader<T>(call.inputs[3])[0];
  const Writer<Size> y(call);
  const Size count = call.inputs[1].shape()[2];
  const Size classes = call.type.shape[1];
  const Size max_kept = call.type.shape[2];

  for (Size line = 0; line < call.type.shape[0] * classes; ++line) {
    std::vector<std::pair<T, Size>> candidates;
    for (Size i = 0; i < count; ++i) {
      const T score = scores[line * count + i];
      if (score > min_score) candidates.emplace_back(-score, i);
    }
    std::sort(candidates.begin(), candidates.end());

    std::vector<plugin::Box<T>> kept;
    for (const auto& candidate : candidates) {
      if (std::ssize(kept) == max_kept) break;
      const Size at = 4 * (line / classes * count + candidate.second);
      const auto box =
          plugin::Box<T>::between({corners[at], corners[at + 1], corners[at + 2], corners[at + 3]});
      const auto hides_it = [&](const auto& other) {
        return overlap_too_much(other, box, max_overlap);
      };
      if (std::ranges::any_of(kept, hides_it)) continue;
      y.set(line * max_kept + std::ssize(kept), candidate.second);
      kept.push_back(box);
    }
    for (Size i = std::ssize(kept); i < max_kept; ++i) y.set(line * max_kept + i, -1);
  }
}

}  // namespace

void gather_elements(const Call& call) {
  const std::size_t width = type_info(call.type.type).bytes;
  for_each_indexed(call, call.type.shape, [&](Size i, Size offset) {
    std::memcpy(call.output + i * width, call.inputs[0].data + offset * width, width);
  });
}

void scatter_elements(const Call& call) {
  std::memcpy(call.output, call.inputs[0].data, call.type.bytes());
  if (const auto op = static_cast<Op>(call.attributes.integer(STEPDOWN_ATTR_COMBINE)); op != 0)
    return visit_wide(call.type.type, [&]<class T>(T /*zero*/) { combine_updates<T>(call, op); });
  const std::size_t width = type_info(call.type.type).bytes;
  for_each_indexed(call, call.inputs[2].shape(), [&](Size i, Size offset) {
    std::memcpy(call.output + offset * width, call.inputs[2].data + i * width, width);
  });
}

void top_indices(const Call& call) {
  visit_wide(call.inputs[0].type.type, [&]<class T>(T /*zero*/) { sort_lines<T>(call); });
}

void suppress_boxes(const Call& call) {
  if (call.inputs[0].type.type == STEPDOWN_FLOAT64) return suppress_in<double>(call);
  suppress_in<float>(call);
}

}  // namespace stepdown::core::reference
