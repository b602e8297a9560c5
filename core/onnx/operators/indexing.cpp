// Ops that read or write elements at indices.

#include "common/axes.hpp"
#include "common/numbers.hpp"
#include "core/base/errors.hpp"
#include "core/onnx/window.hpp"

namespace stepdown::core::onnx {
namespace {

Value scatter(Value rows, Value indices, Value updates, Op join) {
  if (updates.type() != rows.type()) fail_invalid("Its updates are not of the type of its data.");
  if (updates.count() == 0) return rows;
  return rows.builder().emit(kScatter,
                             {rows, reshape(indices, {indices.count()}),
                              reshape(updates, {indices.count(), rows.shape()[1]})},
                             {{kMode, {join}}});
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

// Where in the flattened x the elements lie that have these indices along one axis.
Value offsets_of(Value x, Value indices, std::size_t axis) {
  require_rank(indices, x.rank(), x.rank());
  const Shape strides = plugin::dense_strides(x.shape());
  Value starts = integer(x.builder(), 0);
  for (std::size_t other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    const Size size = within(indices.shape()[other], 0, x.shape()[other], "size of indices");
    starts = starts + times(iota(x.builder(), size, x.rank() - 1 - other), strides[other]);
  }
  const Value along_it = times(checked_indices(indices, x.shape()[axis]), strides[axis]);
  return x.rank() == 1 ? along_it : along_it + starts;
}

// The row that each tuple of indices names, if x's rows are what follows the indexed axes.
Value rows_of(Value x, Value tuples, std::size_t batch_axes) {
  const std::size_t last = tuples.rank() - 1;
  const Shape shape(tuples.shape().begin(), tuples.shape().end() - 1);
  Value rows;
  for (std::size_t axis = 0; axis < batch_axes + tuples.shape()[last]; ++axis) {
    const Size size = x.shape()[axis];
    if (axis < batch_axes) within(shape[axis], size, size, "size of indices");
    const Value own =
        axis < batch_axes
            ? iota(x.builder(), size, last - 1 - axis)
            : checked_indices(
                  reshape(slice_axis(tuples, last, static_cast<Size>(axis - batch_axes), 1), shape),
                  size);
    rows = rows ? times(rows, size) + own : own;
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
  return {gather_elements(in[0], in[1], resolve_axis(in.integer("axis", 0), in[0].rank()))};
}

Results pick_tuples(const Context& in) {
  require_rank(in[1], 1);
  const std::size_t batch_axes =
      within(in.integer("batch_dims", 0), 0, std::ssize(in[1].shape()) - 1, "batch_dims");
  const auto [axes, shape] = picked_by(in[0], in[1], batch_axes);
  if (axes == 1) return {reshape(gather(in[0], reshape(in[1], {in[1].count()}), 0), shape)};
  return {reshape(gather(flatten(in[0], axes), rows_of(in[0], in[1], batch_axes), 0), shape)};
}

Results put_elements(const Context& in) {
  require_shape(in[2], in[1].shape(), "Its updates");
  const std::size_t axis = resolve_axis(in.integer("axis", 0), in[0].rank());
  return {scatter_flat(in[0], offsets_of(in[0], in[1], axis), in[2], joining(in))};
}

Results put_tuples(const Context& in) {
  require_rank(in[1], 1);
  const auto [axes, shape] = picked_by(in[0], in[1], 0);
  require_shape(in[2], shape, "Its updates");
  return {reshape(scatter(flatten(in[0], axes), rows_of(in[0], in[1], 0), in[2], joining(in)),
                  in[0].shape())};
}

Results put_in_cache(const Context& in) {
  const Value cache = in[0];
  const std::size_t axis =
      within(static_cast<Size>(resolve_axis(in.integer("axis", -2), cache.rank())), 1,
             STEPDOWN_MAX_RANK, "axis");
  require_rank(in[1], cache.rank(), cache.rank());
  Shape shape = cache.shape();
  const Size room = std::exchange(shape[axis], in[1].shape()[axis]);
  require_shape(in[1], shape, "Its update");
  Value places = iota(in.builder(), shape[axis]);
  Shape each(axis + 1, 1);
  each[0] = shape[0];
  if (in[2]) places = places + reshape(in[2], each);
  if (in.choice("mode", {"linear", "circular"}) == "circular")
    places = apply(STEPDOWN_OP_REMAINDER, places, integer(in.builder(), room));
  shape.resize(axis + 1);
  Shape lines = shape;
  lines[axis] = 1;
  const Value starts = reshape(times(iota(in.builder(), element_count(lines)), room), lines);
  return {
      reshape(scatter(flatten(cache, axis + 1), starts + checked_indices(places, room), in[1], 0),
              cache.shape())};
}

Results one_hot(const Context& in) {
  const std::size_t axis = resolve_axis(in.integer("axis", -1), in[0].rank() + 1);
  const auto depth = plugin::convert<Size>(in.one_real(1));
  const Value classes =
      iota(in.builder(), within(depth, 1, kMaxElements, "depth"), in[0].rank() - axis);
  const Value indices = unsqueezed(cast(in[0], STEPDOWN_INT64), axis);
  const Value is_hot = apply(STEPDOWN_OP_MAX, equal(indices, classes),
                             equal(indices, classes - integer(in.builder(), depth)));
  require_shape(in[2], {2}, "Its pair of values");
  return {
      where(is_hot, as_scalar(slice_axis(in[2], 0, 1, 1)), as_scalar(slice_axis(in[2], 0, 0, 1)))};
}

Results hardmax(const Context& in) {
  const bool one_axis = in.opset() >= 13;
  std::size_t axis = resolve_axis(in.integer("axis", one_axis ? -1 : 1), in[0].rank());
  const Value x = one_axis ? in[0] : flatten(in[0], std::exchange(axis, 1));
  const Value is_it = equal(along(STEPDOWN_OP_ARG_MAX, x, axis),
                            iota(in.builder(), x.shape()[axis], x.rank() - 1 - axis));
  return {reshape(cast(is_it, x.type()), in[0].shape())};
}

Results top(const Context& in) {
  const std::size_t axis = resolve_axis(in.integer("axis", -1), in[0].rank());
  Shape shape = in[0].shape();
  shape[axis] = within(in[1] ? in.one_integer(1) : in.integer("k"), 0, shape[axis], "k");
  const Value indices = in.builder().emit(kTopIndices, {in[0]},
                                          {{STEPDOWN_ATTR_AXIS, {static_cast<Size>(axis)}},
                                           {kMode, {in.flag("largest", true) ? 1 : 0}}},
                                          {STEPDOWN_INT64, shape});
  return {in[0].rank() == 1 ? gather(in[0], indices, 0) : gather_elements(in[0], indices, axis),
          indices};
}

Results reverse_sequences(const Context& in) {
  require_rank(in[0], 2);
  const std::size_t time = within(in.integer("time_axis", 0), 0, 1, "time_axis");
  const Shape& shape = in[0].shape();
  require_shape(in[1], {shape[1 - time]}, "Its list of lengths");
  const Value steps = iota(in.builder(), shape[time], shape.size() - 1 - time);
  Shape each(shape.size() - 1 + time, 1);
  each[0] = in[1].count();
  const Value lengths = reshape(cast(in[1], STEPDOWN_INT64), each);
  return {gather_elements(
      in[0], expand(where(less(steps, lengths), lengths - steps + -1, steps), shape), time)};
}

Results unpool(const Context& in) {
  require_rank(in[0], 3);
  require_shape(in[1], in[0].shape(), "Its indices");
  const Window window(in, in[0].shape(), checked_list(in, "kernel_shape", in[0].rank() - 2, 1));
  Shape shape = in[0].shape();
  for (std::size_t i = 0; i < window.sizes.size(); ++i) {
    shape[i + 2] = (window.sizes[i] - 1) * window.strides[i] + window.kernel[i] - window.before[i] -
                   window.after[i];
  }
  const Value zeros = filled(in.builder(), {in[0].type(), shape}, 0);
  const Value result = scatter_flat(zeros, checked_indices(in[1], zeros.count()), in[0], 0);
  if (!in[2]) return {result};
  require_shape(in[2], {std::ssize(shape)}, "Its output shape");
  Shape more = in.integers(2);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    more[axis] = within(more[axis], shape[axis], kMaxElements, "output_shape") - shape[axis];
  return {pad(result, Shape(shape.size(), 0), more, scalar_like(result, 0))};
}

// The columns are added up in an image that still has its padding.
Results columns_to_image(const Context& in) {
  require_rank(in[0], 3, 3);
  Shape shape = in.integers(1);
  require_shape(in[2], {std::ssize(shape)}, "Its block shape");
  shape.insert(shape.begin(), {1, 1});
  check_size(shape);
  const Window window(in, shape, in.integers(2));
  const std::size_t axes = window.sizes.size();
  shape[0] = in[0].shape()[0];
  shape[1] =
      in[0].shape()[1] / within(element_count(window.kernel), 1, kMaxElements, "block_shape");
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
  const Value sums = scatter_flat(filled(builder, {in[0].type(), padded}, 0),
                                  reshape(offsets, in[0].shape()), in[0], STEPDOWN_OP_ADD);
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

Value gather_elements(Value x, Value indices, std::size_t axis) {
  return gather(reshape(x, {x.count()}), offsets_of(x, indices, axis), 0);
}

std::span<const Operator> indexing_operators() { return kIndexingOperators; }

}  // namespace stepdown::core::onnx
