// Ops that make tensors, ask for their shapes, or change their shapes.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "common/axes.hpp"
#include "core/base/errors.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

Results identity(const Context& in) { return {in[0]}; }

Results constant(const Context& in) {
  Builder& builder = in.builder();
  if (const auto* tensor = in.find<ConstantPtr>("value")) return {builder.constant(*tensor)};
  if (const auto* one = in.find<float>("value_float"))
    return {builder.scalar(STEPDOWN_FLOAT32, *one)};
  if (const auto* one = in.find<std::int64_t>("value_int")) return {builder.integers({}, {one, 1})};
  if (const auto* many = in.find<Shape>("value_ints")) {
    return {builder.integers({std::ssize(*many)}, *many)};
  }
  if (const auto* many = in.find<std::vector<float>>("value_floats")) {
    return {builder.constant(Tensor({STEPDOWN_FLOAT32, {std::ssize(*many)}}, many->data()))};
  }
  fail_invalid("It has no value.");
}

Results constant_of_shape(const Context& in) {
  const Value shape = in[0];
  const auto* value = in.find<ConstantPtr>("value");
  const Value filling = value != nullptr ? as_scalar(in.builder().constant(*value))
                                         : in.builder().scalar(STEPDOWN_FLOAT32, 0);
  return {expand(filling, in.integers(shape))};
}

// The steps from `start` that fall short of `limit`. The distance may not fit in an int64.
double count_whole_steps(Size start, Size limit, Size step) {
  if (step == 0 || (step > 0 ? limit <= start : limit >= start)) return 0;
  const auto magnitude_of_difference = [](Size a, Size b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  const std::uint64_t last =
      (magnitude_of_difference(start, limit) - 1) / magnitude_of_difference(step, 0);
  return static_cast<double>(last) + 1;
}

Results range(const Context& in) {
  const Value first = in[0];
  const Value bound = in[1];
  const Value delta = in[2];

  const Type type = first.type();
  const double start = in.one_real(first);
  const double limit = in.one_real(bound);
  const double step = in.one_real(delta);
  const double count =
      is_float(type)
          ? std::max(std::ceil((limit - start) / step), 0.0)
          : count_whole_steps(in.one_integer(first), in.one_integer(bound), in.one_integer(delta));
  if (!(count <= static_cast<double>(kMaxElements)) || step == 0) {
    fail_limit("The range is endless or too long.",
               fmt::format("{} to {} by {}", start, limit, step), "at most 2^48 elements");
  }
  const Type wide = is_float(type) ? STEPDOWN_FLOAT64 : STEPDOWN_INT64;
  const Value steps = cast(iota(in.builder(), static_cast<Size>(count)), wide);
  const auto known = [&](Value input) {
    return cast(as_scalar(in.builder().constant(in.known(input))), wide);
  };
  return {cast(steps * known(delta) + known(first), type)};
}

Results shape_of(const Context& in) {
  const Shape& shape = in[0].shape();
  const auto position = [&](std::string_view name, std::int64_t otherwise) {
    const std::int64_t given = in.integer(name, otherwise);
    return std::clamp<std::int64_t>(given < 0 ? given + std::ssize(shape) : given, 0,
                                    std::ssize(shape));
  };
  const std::int64_t start = position("start", 0);
  const std::int64_t count = std::max<std::int64_t>(position("end", INT64_MAX) - start, 0);
  return {in.builder().integers({count}, std::span(shape).subspan(start, count))};
}

Results is_given(const Context& in) { return {in.builder().scalar(STEPDOWN_BOOL, in[0] ? 1 : 0)}; }

Results eye(const Context& in) {
  const Value like = in[0];
  require_rank(like, 2, 2);
  Builder& builder = in.builder();
  const Value diagonal = iota(builder, like.shape()[1]) - iota(builder, like.shape()[0], 1);
  return {cast(equal(diagonal, integer(builder, in.integer("k", 0))),
               element_type(in.integer("dtype", like.type())))};
}

Results size_of(const Context& in) { return {in.builder().integers({}, Shape{in[0].count()})}; }

Results reshape_to(const Context& in) {
  const Value x = in[0];
  const Value new_shape = in[1];
  const Value batch_like = in[2];  // See kExportedBatch.

  const Shape given = in.integers(new_shape);
  const auto fail = [&] {
    fail_shape("The tensor doesn't fit the new shape.", shape_text(x.shape()),
               fmt::format("a tensor that fits [{}]", fmt::join(given, ", ")));
  };
  Shape shape = given;
  if (batch_like && !shape.empty() && shape[0] == in.integer(kExportedBatch) && x.rank() > 0 &&
      !x.is_constant() && x.shape()[0] == batch_like.shape()[0])
    shape[0] = x.shape()[0];
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0 || in.flag("allowzero")) continue;
    if (axis >= x.rank()) fail();
    shape[axis] = x.shape()[axis];
  }
  if (const auto free = std::find(shape.begin(), shape.end(), -1); free != shape.end()) {
    *free = 1;
    check_size(shape);
    const std::int64_t rest = element_count(shape);
    if (rest == 0 || x.count() % rest != 0) fail();
    *free = x.count() / rest;
  }
  return {reshape(x, std::move(shape))};
}

Results flatten_at(const Context& in) {
  const Value x = in[0];
  const std::int64_t axis = in.integer("axis", 1);
  const std::size_t rank = x.rank();
  return {flatten(x, std::cmp_equal(axis, rank) ? rank : resolve_axis(axis, rank))};
}

Results squeeze(const Context& in) {
  const Value x = in[0];
  const Value given_axes = in[1];

  const Shape& before = x.shape();
  const Shape axes =
      resolve_axis_set(in.integers("axes", given_axes).value_or(Shape()), before.size());
  Shape shape;
  for (std::int64_t axis = 0; axis < std::ssize(before); ++axis) {
    const bool named = std::find(axes.begin(), axes.end(), axis) != axes.end();
    if (named && before[axis] != 1) {
      fail_shape("An axis to drop is not of size 1.", shape_text(before),
                 fmt::format("size 1 on axis {}", axis));
    }
    if (!(axes.empty() ? before[axis] == 1 : named)) shape.push_back(before[axis]);
  }
  return {reshape(x, std::move(shape))};
}

Results unsqueeze(const Context& in) {
  const Value x = in[0];
  const Value given_axes = in[1];

  const Shape given = given_axes ? in.integers(given_axes) : in.list("axes");
  check_size(Shape(x.rank() + given.size(), 1));
  Shape axes = resolve_axes(given, x.rank() + given.size());
  std::sort(axes.begin(), axes.end());
  Shape shape = x.shape();
  for (const std::int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return {reshape(x, std::move(shape))};
}

Results permute(const Context& in) {
  const Value x = in[0];
  const Shape forward = sequence(x.rank());
  return {transpose(x, in.list("perm", Shape(forward.rbegin(), forward.rend())))};
}

Results expand_to(const Context& in) {
  const Value x = in[0];
  const Value shape = in[1];
  return {expand(x, broadcast_shapes(x.shape(), in.integers(shape)))};
}

Results tile(const Context& in) {
  Value x = in[0];
  const Value given_repeats = in[1];

  const Shape repeats = in.integers(given_repeats);
  if (repeats.size() != x.rank()) {
    fail_shape("The repeats don't fit the tensor.",
               fmt::format("{} repeats for {}", repeats.size(), shape_text(x.shape())),
               "one per axis");
  }
  for (std::size_t axis = 0; axis < repeats.size(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = x.shape();
    const plugin::AxisSplit split(shape, axis);
    const Value copies = expand(reshape(x, {split.outer, 1, split.size, split.inner}),
                                {split.outer, repeats[axis], split.size, split.inner});
    shape[axis] *= repeats[axis];
    x = reshape(copies, std::move(shape));
  }
  return {x};
}

std::int64_t block_size(const Context& in) {
  require_rank(in[0], 4, 4);
  const std::int64_t block = in.integer("blocksize");
  if (block < 1 || block > 1 << 14)
    fail_invalid("Its block size is out of range.", std::to_string(block));
  return block;
}

bool channels_first(const Context& in) { return in.choice("mode", {"DCR", "CRD"}) == "CRD"; }

Results depth_to_space(const Context& in) {
  const Value image = in[0];
  const std::int64_t block = block_size(in);
  const Shape& x = image.shape();
  const std::int64_t depth = x[1] / (block * block);
  const Value moved =
      channels_first(in)
          ? transpose(reshape(image, {x[0], depth, block, block, x[2], x[3]}), {0, 1, 4, 2, 5, 3})
          : transpose(reshape(image, {x[0], block, block, depth, x[2], x[3]}), {0, 3, 4, 1, 5, 2});
  return {reshape(moved, {x[0], depth, x[2] * block, x[3] * block})};
}

Results space_to_depth(const Context& in) {
  const Value image = in[0];
  const std::int64_t block = block_size(in);
  const Shape& x = image.shape();
  const Value blocks = reshape(image, {x[0], x[1], x[2] / block, block, x[3] / block, block});
  const Value moved =
      transpose(blocks, channels_first(in) ? Shape{0, 1, 3, 5, 2, 4} : Shape{0, 3, 5, 1, 2, 4});
  return {reshape(moved, {x[0], x[1] * block * block, x[2] / block, x[3] / block})};
}

constexpr Operator kShapeOperators[] = {
    {"Constant", 0, 0, "value value_float value_floats value_int value_ints", constant},
    {"ConstantOfShape", 1, 1, "value", constant_of_shape},
    {"DepthToSpace", 1, 1, "blocksize mode", depth_to_space},
    {"Expand", 2, 2, "", expand_to},
    {"EyeLike", 1, 1, "dtype k", eye},
    {"Flatten", 1, 1, "axis", flatten_at},
    {"Identity", 1, 1, "", identity},
    {"OptionalGetElement", 1, 1, "", identity},
    {"OptionalHasElement", 0, 1, "", is_given},
    {"Range", 3, 3, "stash_type", range},
    {"Reshape", 2, 2, "allowzero", reshape_to},
    {"Shape", 1, 1, "start end", shape_of},
    {"Size", 1, 1, "", size_of},
    {"SpaceToDepth", 1, 1, "blocksize mode", space_to_depth},
    {"Squeeze", 1, 2, "axes", squeeze},
    {"Tile", 2, 2, "", tile},
    {"Transpose", 1, 1, "perm", permute},
    {"Unsqueeze", 1, 2, "axes", unsqueeze},
};

}  // namespace

std::span<const Operator> shape_operators() { return kShapeOperators; }

}  // namespace stepdown::core::onnx
