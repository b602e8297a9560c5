// Ops that read or write elements at indices.

#include "common/axes.hpp"
#include "common/numbers.hpp"
#include "core/base/errors.hpp"
#include "core/graph/choosing.hpp"
#include "core/onnx/window.hpp"

namespace stepdown::core::onnx {
namespace {

Value scatter_along(Value x, Value indices, Value updates, std::size_t axis, Op join) {
  if (updates.type() != x.type()) fail_invalid("Its updates are not of the type of its data.");
  return updates.is_empty() ? x : scatter_elements(x, indices, updates, axis, join);
}

// Each index names one of the rows.
Value scatter(Value rows, Value indices, Value updates, Op join) {
  const Size count = indices.count();
  return scatter_along(rows, reshape(indices, {count, 1}),
                       reshape(updates, {count, rows.shape()[1]}), 0, join);
}

Value scatter_flat(Value x, Value offsets, Value updates, Op join) {
  return reshape(scatter(reshape(x, {x.count(), 1}), offsets, updates, join), x.shape());
}

Op joining(const Context& in) {
  const std::string_view name = in.choice("reduction", {"none", "add", "mul", "min", "max"});
  if (name == "add" || name == "mul") return name == "add" ? STEPDOWN_OP_ADD : STEPDOWN_OP_MUL;
  if (name == "none") return 0;
  return name == "min" ? STEPDOWN_OP_MIN : STEPDOWN_OP_MAX;
}

Value times(Value x, Size factor) { return factor == 1 ? x : x * integer(x.builder(), factor); }

// The row that each tuple of indices names, if x's rows are what follows the indexed axes.
Value rows_of(Value x, Value tuples, std::size_t batch_axes) {
  const std::size_t last = tuples.rank() - 1;
  const Shape shape(tuples.shape().begin(), tuples.shape().end() - 1);
  Value rows;
  for (std::size_t axis = 0; axis < batch_axes + tuples.shape()[last]; ++axis) {
    const Size size = x.shape()[axis];
    if (axis < batch_axes) within(shape[axis], size, size, "size of indices");
    const Value index =
        axis < batch_axes
            ? iota(x.builder(), size, last - 1 - axis)
            : checked_indices(
                  reshape(slice_axis(tuples, last, static_cast<Size>(axis - batch_axes), 1), shape),
                  size);
    rows = rows ? times(rows, size) + index : index;
  }
  return expand(rows, shape);
}

// How many of x's axes a tensor of tuples stands for, and the shape of what it picks.
std::pair<std::size_t, Shape> picked_by(Value x, Value tuples, std::size_t batch_axes) {
  const Size axes =
      static_cast<Size>(batch_axes) + within(tuples.shape().back(), 1,
                                             std::ssize(x.shape()) - static_cast<Size>(batch_axes),
                                             "length of an index");
  Shape shape(tuples.shape().begin(), tuples.shape().end() - 1);
  shape.insert(shape.end(), x.shape().begin() + axes, x.shape().end());
  return {axes, shape};
}

Results pick_elements(const Context& in) {
  const Value data = in[0];
  const Value indices = in[1];
  return {gather_elements(data, indices, resolve_axis(in.integer("axis", 0), data.rank()))};
}

Results pick_tuples(const Context& in) {
  const Value data = in[0];
  const Value tuples = in[1];

  require_rank(tuples, 1);
  const std::size_t batch_axes =
      within(in.integer("batch_dims", 0), 0, std::ssize(tuples.shape()) - 1, "batch_dims");
  const auto [axes, shape] = picked_by(data, tuples, batch_axes);
  if (axes == 1) return {reshape(gather(data, reshape(tuples, {tuples.count()}), 0), shape)};
  return {reshape(gather(flatten(data, axes), rows_of(data, tuples, batch_axes), 0), shape)};
}

Results put_elements(const Context& in) {
  const Value data = in[0];
  const Value indices = in[1];
  const Value updates = in[2];
  require_shape(updates, indices.shape(), "Its updates");
  const std::size_t axis = resolve_axis(in.integer("axis", 0), data.rank());
  return {scatter_along(data, indices, updates, axis, joining(in))};
}

Results put_tuples(const Context& in) {
  const Value data = in[0];
  const Value tuples = in[1];
  const Value updates = in[2];

  require_rank(tuples, 1);
  const auto [axes, shape] = picked_by(data, tuples, 0);
  require_shape(updates, shape, "Its updates");
  const Value rows = axes == 1 ? tuples : rows_of(data, tuples, 0);
  return {reshape(scatter(flatten(data, axes), rows, updates, joining(in)), data.shape())};
}

Results put_in_cache(const Context& in) {
  const Value cache = in[0];
  const Value update = in[1];
  const Value write_positions = in[2];

  const std::size_t axis =
      within(static_cast<Size>(resolve_axis(in.integer("axis", -2), cache.rank())), 1,
             STEPDOWN_MAX_RANK, "axis");
  require_rank(update, cache.rank(), cache.rank());
  Shape shape = cache.shape();
  const Size room = std::exchange(shape[axis], update.shape()[axis]);
  require_shape(update, shape, "Its update");
  Value places = iota(in.builder(), shape[axis]);
  Shape each(axis + 1, 1);
  each[0] = shape[0];
  if (write_positions) places = places + reshape(write_positions, each);
  if (in.choice("mode", {"linear", "circular"}) == "circular")
    places = apply(STEPDOWN_OP_REMAINDER, places, integer(in.builder(), room));
  shape.resize(axis + 1);
  Shape lines = shape;
  lines[axis] = 1;
  const Value starts = reshape(times(iota(in.builder(), element_count(lines)), room), lines);
  return {
      reshape(scatter(flatten(cache, axis + 1), starts + checked_indices(places, room), update, 0),
              cache.shape())};
}

Results one_hot(const Context& in) {
  const Value labels = in[0];
  const Value class_count = in[1];
  const Value off_and_on = in[2];

  const std::size_t axis = resolve_axis(in.integer("axis", -1), labels.rank() + 1);
  const auto depth = plugin::convert<Size>(in.one_real(class_count));
  const Value classes =
      iota(in.builder(), within(depth, 1, kMaxElements, "depth"), labels.rank() - axis);
  Value indices = unsqueezed(cast(labels, STEPDOWN_INT64), axis);
  const bool may_count_from_the_end = type_info(labels.type()).kind != 'u';
  if (may_count_from_the_end) {
    const Value from_the_end = indices + integer(in.builder(), depth);
    indices = where(less(indices, scalar_like(indices, 0)), from_the_end, indices);
  }
  const Value is_hot = equal(indices, classes);
  require_shape(off_and_on, {2}, "Its pair of values");
  return {where(is_hot, as_scalar(slice_axis(off_and_on, 0, 1, 1)),
                as_scalar(slice_axis(off_and_on, 0, 0, 1)))};
}

Results hardmax(const Context& in) {
  const Value input = in[0];
  const bool one_axis = in.opset() >= 13;
  std::size_t axis = resolve_axis(in.integer("axis", one_axis ? -1 : 1), input.rank());
  const Value x = one_axis ? input : flatten(input, std::exchange(axis, 1));
  const Value is_it = equal(along(STEPDOWN_OP_ARG_MAX, x, axis),
                            iota(in.builder(), x.shape()[axis], x.rank() - 1 - axis));
  return {reshape(cast(is_it, x.type()), input.shape())};
}

Results top(const Context& in) {
  const Value x = in[0];
  const Value k = in[1];

  const std::size_t axis = resolve_axis(in.integer("axis", -1), x.rank());
  const Size count = within(k ? in.one_integer(k) : in.integer("k"), 0, x.shape()[axis], "k");
  const Value indices = top_indices(x, axis, count, in.flag("largest", true));
  return {gather_elements(x, indices, axis), indices};
}

Results reverse_sequences(const Context& in) {
  const Value x = in[0];
  const Value given_lengths = in[1];

  require_rank(x, 2);
  const std::size_t time = within(in.integer("time_axis", 0), 0, 1, "time_axis");
  const Shape& shape = x.shape();
  require_shape(given_lengths, {shape[1 - time]}, "Its list of lengths");
  const Value steps = iota(in.builder(), shape[time], shape.size() - 1 - time);
  Shape each(shape.size() - 1 + time, 1);
  each[0] = given_lengths.count();
  const Value lengths = reshape(cast(given_lengths, STEPDOWN_INT64), each);
  return {gather_elements(
      x, expand(where(less(steps, lengths), lengths - steps + -1, steps), shape), time)};
}

Results unpool(const Context& in) {
  const Value x = in[0];
  const Value indices = in[1];
  const Value output_shape = in[2];

  require_rank(x, 3);
  require_shape(indices, x.shape(), "Its indices");
  const Window window(in, x.shape(), checked_list(in, "kernel_shape", x.rank() - 2, 1));
  Shape shape = x.shape();
  for (std::size_t i = 0; i < window.sizes.size(); ++i) {
    shape[i + 2] = (window.sizes[i] - 1) * window.strides[i] + window.kernel[i] - window.before[i] -
                   window.after[i];
  }
  // The indices count through the output, whose shape is that of the pooling's input.
  if (output_shape) {
    require_shape(output_shape, {std::ssize(shape)}, "Its output shape");
    const Shape given = in.integers(output_shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = within(given[axis], axis < 2 ? shape[axis] : 1, kMaxElements, "output_shape");
  }
  const Value zeros = filled(in.builder(), {x.type(), shape}, 0);
  return {scatter_flat(zeros, indices, x, 0)};
}

// The columns are added up in an image that still has its padding.
Results columns_to_image(const Context& in) {
  const Value columns = in[0];
  const Value image_shape = in[1];
  const Value block_shape = in[2];

  require_rank(columns, 3, 3);
  Shape shape = in.integers(image_shape);
  require_shape(block_shape, {std::ssize(shape)}, "Its block shape");
  shape.insert(shape.begin(), {1, 1});
  check_size(shape);
  const Window window(in, shape, in.integers(block_shape));
  const std::size_t axes = window.sizes.size();
  shape[0] = columns.shape()[0];
  shape[1] =
      columns.shape()[1] / within(element_count(window.kernel), 1, kMaxElements, "block_shape");
  Builder& builder = in.builder();
  Value offsets = iota(builder, shape[0] * shape[1], 2 * axes);
  Shape padded = shape;
  Shape starts(shape.size(), 0);
  for (std::size_t i = 0; i < axes; ++i) {
    padded[i + 2] += window.before[i] + window.after[i];
    starts[i + 2] = window.before[i];
    offsets = times(offsets, padded[i + 2]) +
              times(iota(builder, window.kernel[i], 2 * axes - 1 - i), window.dilations[i]) +
              times(iota(builder, window.stops(i), axes - 1 - i), window.strides[i]);
  }
  const Value sums = scatter_flat(filled(builder, {columns.type(), padded}, 0),
                                  reshape(offsets, columns.shape()), columns, STEPDOWN_OP_ADD);
  return {slice(sums, starts, Shape(shape.size(), 1), shape)};
}

constexpr Operator kIndexingOperators[] = {
    {"Col2Im", 3, 3, "dilations pads strides", columns_to_image},
    {"GatherElements", 2, 2, "axis", pick_elements},
    {"GatherND", 2, 2, "batch_dims", pick_tuples},
    {"Hardmax", 1, 1, "axis", hardmax},
    {"MaxUnpool", 2, 3, "kernel_shape pads strides", unpool},
    {"OneHot", 3, 3, "axis", one_hot},
    {"ReverseSequence", 2, 2, "batch_axis time_axis", reverse_sequences},
    {"Scatter", 3, 3, "axis", put_elements},
    {"ScatterElements", 3, 3, "axis reduction", put_elements},
    {"ScatterND", 3, 3, "reduction", put_tuples},
    {"TensorScatter", 2, 3, "axis mode", put_in_cache},
    {"TopK", 1, 2, "axis k largest sorted", top},
};

}  // namespace

std::span<const Operator> indexing_operators() { return kIndexingOperators; }

}  // namespace stepdown::core::onnx
