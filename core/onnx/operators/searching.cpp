// Ops whose results have shapes that depend on data. They are computed here and now.

#include <algorithm>
#include <cmath>
#include <compare>

#include "common/axes.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

Value list_of(const Context& in, const Shape& values) {
  return in.builder().integers({std::ssize(values)}, values);
}

Shape positions_of_true(const Context& in, Value condition) {
  const Tensor flags = in.known(cast(condition, STEPDOWN_BOOL));
  Shape positions;
  for (Size i = 0, count = flags.type().count(); i < count; ++i) {
    if (flags.data()[i] != std::byte{0}) positions.push_back(i);
  }
  return positions;
}

Results non_zero(const Context& in) {
  const Value x = in[0];
  const Shape positions = positions_of_true(in, x);
  const Shape& shape = x.shape();
  const Shape strides = plugin::dense_strides(shape);
  const Tensor indices({STEPDOWN_INT64, {std::ssize(shape), std::ssize(positions)}});
  auto* next = reinterpret_cast<Size*>(indices.data());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (const Size position : positions) *next++ = position / strides[axis] % shape[axis];
  }
  return {in.builder().constant(indices)};
}

// The input and its axis, flattened if the node names none.
std::pair<Value, std::size_t> along_axis(const Context& in) {
  const auto* axis = in.find<Size>("axis");
  if (axis == nullptr) return {reshape(in[0], {in[0].count()}), 0};
  return {in[0], resolve_axis(*axis, in[0].rank())};
}

Results compress(const Context& in) {
  const Value condition = in[1];
  const auto [x, axis] = along_axis(in);
  return {gather(x, list_of(in, positions_of_true(in, condition)), axis)};
}

// For each distinct row, in ascending order, where it occurs.
template <class T>
std::vector<Shape> occurrences(const std::vector<T>& values, Size rows) {
  const auto before = [width = rows > 0 ? std::ssize(values) / rows : 0, &values](Size a, Size b) {
    const auto row = [&](Size i) { return std::span(values).subspan(i * width, width); };
    return std::ranges::lexicographical_compare(
        row(a), row(b), [](T x, T y) { return std::is_lt(std::weak_order(x, y)); });
  };
  Shape order = sequence(rows);
  std::ranges::stable_sort(order, before);
  std::vector<Shape> groups;
  for (const Size row : order) {
    if (groups.empty() || before(groups.back()[0], row)) groups.emplace_back();
    groups.back().push_back(row);
  }
  return groups;
}

std::vector<Shape> occurrences_in(const Tensor& values, Size rows) {
  if (is_float(values.type().type)) return occurrences(values.reals(), rows);
  const Shape integers = values.integers();
  if (values.type().type != STEPDOWN_UINT64) return occurrences(integers, rows);
  return occurrences(std::vector<std::uint64_t>(integers.begin(), integers.end()), rows);
}

Results unique(const Context& in) {
  const auto [x, axis] = along_axis(in);
  const Size rows = within(x.shape()[axis], 0, std::max<Size>(x.count(), 1 << 20), "axis's size");
  const Tensor values = in.known(moved_axis(x, axis, 0));
  std::vector<Shape> groups = occurrences_in(values, rows);
  if (!in.flag("sorted", true)) std::ranges::sort(groups);
  Shape firsts, counts, inverse(rows);
  for (const Shape& group : groups) {
    for (const Size row : group) inverse[row] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  return {gather(x, list_of(in, firsts), axis), list_of(in, firsts), list_of(in, inverse),
          list_of(in, counts)};
}

struct Box {
  std::array<float, 2> low, high;

  Box(const float* given, bool is_centred) {
    for (std::size_t i = 0; i < 2; ++i) {
      low.at(i) = is_centred ? given[i] - given[i + 2] / 2 : std::min(given[i], given[i + 2]);
      high.at(i) = is_centred ? given[i] + given[i + 2] / 2 : std::max(given[i], given[i + 2]);
    }
  }

  [[nodiscard]] float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  [[nodiscard]] bool overlaps(const Box& other, float most) const {
    const float shared =
        std::max(std::min(high[0], other.high[0]) - std::max(low[0], other.low[0]), 0.0F) *
        std::max(std::min(high[1], other.high[1]) - std::max(low[1], other.low[1]), 0.0F);
    return shared > 0 && shared / (area() + other.area() - shared) > most;
  }
};

Results suppress(const Context& in) {
  const Value given_boxes = in[0];
  const Value given_scores = in[1];
  const Value max_boxes = in[2];
  const Value max_overlap = in[3];
  const Value min_score = in[4];

  require_rank(given_scores, 3, 3);
  const Shape& shape = given_scores.shape();
  require_shape(given_boxes, {shape[0], shape[2], 4}, "Its list of boxes");
  const Tensor boxes = in.known(cast(given_boxes, STEPDOWN_FLOAT32));
  const Tensor all_scores = in.known(cast(given_scores, STEPDOWN_FLOAT32));
  const Size most = max_boxes ? in.one_integer(max_boxes) : 0;
  const auto overlap = static_cast<float>(max_overlap ? in.one_real(max_overlap) : 0);
  const double least = min_score ? in.one_real(min_score) : -HUGE_VAL;
  const bool is_centred = in.flag("center_point_box");
  Shape chosen;
  for (Size line = 0; line < shape[0] * shape[1] && shape[2] > 0; ++line) {
    const float* scores = reinterpret_cast<const float*>(all_scores.data()) + line * shape[2];
    Shape order;
    for (Size i = 0; i < shape[2]; ++i) {
      if (scores[i] > least) order.push_back(i);
    }
    std::ranges::stable_sort(order, [&](Size a, Size b) { return scores[a] > scores[b]; });
    std::vector<Box> kept;
    for (auto next = order.begin(); next != order.end() && std::ssize(kept) < most; ++next) {
      const Box box(
          reinterpret_cast<const float*>(boxes.data()) + 4 * (line / shape[1] * shape[2] + *next),
          is_centred);
      if (std::ranges::any_of(kept,
                              [&](const Box& better) { return better.overlaps(box, overlap); }))
        continue;
      kept.push_back(box);
      chosen.insert(chosen.end(), {line / shape[1], line % shape[1], *next});
    }
  }
  return {in.builder().integers({std::ssize(chosen) / 3, 3}, chosen)};
}

constexpr Operator kSearchingOperators[] = {
    {"Compress", 2, 2, "axis", compress, Need::kData},
    {"NonMaxSuppression", 2, 5, "center_point_box", suppress, Need::kData},
    {"NonZero", 1, 1, "", non_zero, Need::kData},
    {"Unique", 1, 1, "axis sorted", unique, Need::kData},
};

}  // namespace

std::span<const Operator> searching_operators() { return kSearchingOperators; }

}  // namespace stepdown::core::onnx
