// Ops that take parts of tensors, or put parts together.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "core/base/errors.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

Results join_parts(const Context& in) {
  return {concat(in.inputs(), resolve_axis(in.integer("axis"), in[0].rank()))};
}

Results pick(const Context& in) {
  const Value data = in[0];
  const Value indices = in[1];
  return {gather(data, indices, resolve_axis(in.integer("axis", 0), data.rank()))};
}

Results take_slice(const Context& in) {
  const Value x = in[0];
  const Value given_starts = in[1];
  const Value given_ends = in[2];
  const Value given_axes = in[3];
  const Value given_steps = in[4];

  const Shape starts = given_starts ? in.integers(given_starts) : in.list("starts");
  const Shape ends = given_ends ? in.integers(given_ends) : in.list("ends");
  const Shape axes =
      resolve_axes(in.integers("axes", given_axes).value_or(sequence(starts.size())), x.rank());
  const Shape steps = given_steps ? in.integers(given_steps) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size() || std::count(steps.begin(), steps.end(), 0) > 0) {
    fail_invalid("Its starts, ends, axes and steps don't match, or a step is 0.");
  }
  Shape first(x.rank(), 0);
  Shape strides(x.rank(), 1);
  Shape shape = x.shape();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t size = shape[axes[i]];
    if (size == 0) continue;
    const std::int64_t step = std::clamp(steps[i], -size, size);
    const std::int64_t back = step < 0 ? 1 : 0;
    const auto from_front = [&](std::int64_t index) { return index < 0 ? index + size : index; };
    const std::int64_t start = std::clamp<std::int64_t>(from_front(starts[i]), 0, size - back);
    const std::int64_t end = std::clamp(from_front(ends[i]), -back, size - back);
    first[axes[i]] = start;
    strides[axes[i]] = step;
    shape[axes[i]] = std::max<std::int64_t>((end - start + step + (step < 0 ? 1 : -1)) / step, 0);
  }
  return {slice(x, std::move(first), std::move(strides), std::move(shape))};
}

Results split_apart(const Context& in) {
  const Value x = in[0];
  const Value given_sizes = in[1];

  const std::size_t axis = resolve_axis(in.integer("axis", 0), x.rank());
  const std::int64_t size = x.shape()[axis];
  const std::int64_t parts = std::ssize(in.node().outputs);
  Shape sizes = in.integers("split", given_sizes).value_or(Shape());
  if (sizes.empty()) {
    const std::int64_t each = (size + parts - 1) / parts;
    sizes.assign(static_cast<std::size_t>(parts), each);
    if (in.opset() >= 18) sizes.back() = size - each * (parts - 1);
  }
  std::int64_t left = size;
  for (const std::int64_t part : sizes) left = part < 0 || part > left ? -1 : left - part;
  if (left != 0 || std::ssize(sizes) != parts) {
    fail_shape("The parts don't add up to the tensor.",
               fmt::format("[{}] for {}", fmt::join(sizes, ", "), shape_text(x.shape())),
               fmt::format("{} sizes that add up to {}", parts, size));
  }
  Results results;
  std::int64_t start = 0;
  for (const std::int64_t part : sizes) {
    results.push_back(slice_axis(x, axis, start, part));
    start += part;
  }
  return results;
}

// Pads one axis with copies of its own elements.
Value pad_with_copies(Value x, std::size_t axis, std::int64_t before, std::int64_t after,
                      std::string_view mode) {
  const std::int64_t size = x.shape()[axis];
  if (size == 0)
    fail_shape("There is nothing to pad with.", shape_text(x.shape()), "no empty axis");
  const Tensor indices({STEPDOWN_INT64, {before + size + after}});
  const std::int64_t period = mode == "wrap" ? size : std::max<std::int64_t>(2 * size - 2, 1);
  for (std::int64_t i = -before; i < size + after; ++i) {
    const std::int64_t turn = (i % period + period) % period;
    std::int64_t index = turn < size ? turn : period - turn;
    if (mode == "edge") index = std::clamp<std::int64_t>(i, 0, size - 1);
    reinterpret_cast<std::int64_t*>(indices.data())[i + before] = index;
  }
  return gather(x, x.builder().constant(indices), axis);
}

Results add_padding(const Context& in) {
  Value x = in[0];
  const Value given_pads = in[1];
  const Value pad_value = in[2];
  const Value given_axes = in[3];

  const Shape pads = given_pads ? in.integers(given_pads) : in.list("pads");
  const Shape axes =
      given_axes ? resolve_axes(in.integers(given_axes), x.rank()) : sequence(x.rank());
  if (pads.size() != 2 * axes.size()) {
    fail_shape("The pads don't fit the tensor.",
               fmt::format("{} pads for {}", pads.size(), shape_text(x.shape())),
               fmt::format("{} pads", 2 * axes.size()));
  }
  const std::string_view mode = in.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<std::size_t>(axes[i]);
    const std::int64_t head = std::clamp(pads[i], -2 * kMaxElements, 2 * kMaxElements);
    const std::int64_t tail =
        std::clamp(pads[i + axes.size()], -2 * kMaxElements, 2 * kMaxElements);
    before[axis] = std::max<std::int64_t>(head, 0);
    after[axis] = std::max<std::int64_t>(tail, 0);
    // Negative pads cut.
    const std::int64_t kept = x.shape()[axis] + (head - before[axis]) + (tail - after[axis]);
    x = slice_axis(x, axis, before[axis] - head, std::max<std::int64_t>(kept, 0));
    if (kept < 0) {  // They cut into the other side's padding too.
      before[axis] += after[axis] + kept;
      after[axis] = 0;
      check_size({before[axis]});
    }
    if (mode != "constant" && before[axis] + after[axis] > 0) {
      x = pad_with_copies(x, axis, before[axis], after[axis], mode);
    }
  }
  if (mode != "constant") return {x};
  const Value filling = pad_value ? as_scalar(pad_value) : scalar_like(x, in.real("value", 0));
  return {pad(x, std::move(before), std::move(after), filling)};
}

Results centre(const Context& in) {
  Value x = in[0];
  const Value given_sizes = in[1];

  const Shape axes = resolve_axes(in.list("axes", sequence(x.rank())), x.rank());
  require_shape(given_sizes, {std::ssize(axes)}, "Its list of sizes");
  const Shape sizes = in.integers(given_sizes);
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size more = within(sizes[i], 0, kMaxElements, "shape") - x.shape()[axes[i]];
    if (more < 0) x = slice_axis(x, axes[i], -more / 2, sizes[i]);
    before[axes[i]] = std::max<Size>(more, 0) / 2;
    after[axes[i]] = std::max<Size>(more, 0) - before[axes[i]];
  }
  return {pad(x, std::move(before), std::move(after), scalar_like(x, 0))};
}

Results triangle(const Context& in) {
  const Value x = in[0];
  const Value k = in[1];

  require_rank(x, 2);
  const Value diagonal =
      iota(in.builder(), x.shape().back()) - iota(in.builder(), x.shape().end()[-2], 1);
  const Value offset = k ? as_scalar(k) : scalar_like(diagonal, 0);
  const Value kept = in.flag("upper", true) ? apply(STEPDOWN_OP_LESS_OR_EQUAL, offset, diagonal)
                                            : apply(STEPDOWN_OP_LESS_OR_EQUAL, diagonal, offset);
  return {where(kept, x, scalar_like(x, 0))};
}

constexpr Operator kSlicingOperators[] = {
    {"CenterCropPad", 2, 2, "axes", centre},
    {"Concat", 1, kMany, "axis", join_parts},
    {"Gather", 2, 2, "axis", pick},
    {"Pad", 1, 4, "mode pads value", add_padding},
    {"Slice", 1, 5, "starts ends axes", take_slice},
    {"Split", 1, 2, "axis split num_outputs", split_apart},
    {"Trilu", 1, 2, "upper", triangle},
};

}  // namespace

std::span<const Operator> slicing_operators() { return kSlicingOperators; }

}  // namespace stepdown::core::onnx
