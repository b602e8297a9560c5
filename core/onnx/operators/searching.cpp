// Ops whose results have shapes that depend on data. They are computed here and now, but for the
// search of NonMaxSuppression.

#include <algorithm>
#include <cmath>
#include <compare>

#include "common/axes.hpp"
#include "core/graph/choosing.hpp"
#include "core/onnx/operators.hpp"
#include "core/reference/reference.hpp"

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

// Computed here, since the builder leaves a few rows of a large constant to a run.
Value gathered_now(const Context& in, Value x, const Shape& positions, std::size_t axis) {
  const Value picked = gather(x, list_of(in, positions), axis);
  if (picked.is_constant()) return picked;
  const Tensor result(picked.node().type);
  const std::array operands{in.known(x), in.known(picked.input(1))};
  reference::evaluate(STEPDOWN_OP_GATHER, picked.attributes(), operands, result.type(),
                      result.data());
  return in.builder().constant(result);
}

Results compress(const Context& in) {
  const Value condition = in[1];
  const auto [x, axis] = along_axis(in);
  return {gathered_now(in, x, positions_of_true(in, condition), axis)};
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
  return {gathered_now(in, x, firsts, axis), list_of(in, firsts), list_of(in, inverse),
          list_of(in, counts)};
}

// From a centre and a size, to two corners.
Value corners_of(Value boxes) {
  const Value centre = slice_axis(boxes, 2, 0, 2);
  const Value half_size = apply(STEPDOWN_OP_RELU, slice_axis(boxes, 2, 2, 2)) * 0.5;
  return concat({centre - half_size, centre + half_size}, 2);
}

// See kListKeptBoxes.
Results suppress(const Context& in) {
  const Value given_boxes = in[0];
  const Value scores = in[1];
  const Value max_boxes = in[2];
  const Value max_overlap = in[3];
  const Value min_score = in[4];
  const auto limit_or = [&](Value given, double otherwise) {
    if (!given) return in.builder().scalar(STEPDOWN_FLOAT32, otherwise);
    return cast(as_scalar(given), STEPDOWN_FLOAT32);
  };

  require_rank(scores, 3, 3);
  const Size count = within(scores.shape()[2], 0, INT32_MAX, "number of boxes");
  require_shape(given_boxes, {scores.shape()[0], count, 4}, "Its list of boxes");
  Value boxes = cast(given_boxes, STEPDOWN_FLOAT32);
  if (in.flag("center_point_box")) boxes = corners_of(boxes);
  const Value overlap_limit = limit_or(max_overlap, 0);
  const Value score_limit = limit_or(min_score, -HUGE_VAL);
  return {suppress_boxes(boxes, cast(scores, STEPDOWN_FLOAT32), overlap_limit, score_limit,
                         max_boxes ? in.one_integer(max_boxes) : 0)};
}

// A row for each box that was kept: its image, its class and its index.
Results list_kept_boxes(const Context& in) {
  const Tensor kept = in.known(in[0]);
  const Size classes = kept.type().shape[1];
  const Size room = kept.type().shape[2];
  const auto* indices = reinterpret_cast<const std::int32_t*>(kept.data());
  const Size lines = room > 0 ? kept.type().count() / room : 0;
  Shape rows;
  for (Size line = 0; line < lines; ++line) {
    for (const std::int32_t index : std::span(indices + line * room, room)) {
      if (index < 0) break;
      rows.insert(rows.end(), {line / classes, line % classes, index});
    }
  }
  return {in.builder().integers({std::ssize(rows) / 3, 3}, rows)};
}

constexpr Operator kSearchingOperators[] = {
    {"Compress", 2, 2, "axis", compress, Need::kData},
    {"NonMaxSuppression", 2, 5, "center_point_box", suppress},
    {"NonZero", 1, 1, "", non_zero, Need::kData},
    {"Unique", 1, 1, "axis sorted", unique, Need::kData},
};

}  // namespace

const Operator kListKeptBoxes{"list kept boxes", 1, 1, "", list_kept_boxes, Need::kData};

std::span<const Operator> searching_operators() { return kSearchingOperators; }

}  // namespace stepdown::core::onnx
