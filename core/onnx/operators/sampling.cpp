// Ops that read images at points that come from data.

#include "core/graph/sampling.hpp"

#include "common/axes.hpp"
#include "core/onnx/window.hpp"

namespace stepdown::core::onnx {
namespace {

// The float type that two operands both fit, of 32 bits at least.
Type common_real_type(Value a, Value b) {
  const auto is_wide = [](Value x) { return real_type_for(x.type()) == STEPDOWN_FLOAT64; };
  return is_wide(a) || is_wide(b) ? STEPDOWN_FLOAT64 : STEPDOWN_FLOAT32;
}

Size outside_of(const Context& in) {
  const std::string_view padding = in.choice("padding_mode", {"zeros", "border", "reflection"});
  if (padding == "zeros") return STEPDOWN_OUTSIDE_ZEROS;
  if (padding == "border") return STEPDOWN_OUTSIDE_BORDER;
  return in.flag("align_corners") ? STEPDOWN_OUTSIDE_MIRROR_AT_CENTRES
                                  : STEPDOWN_OUTSIDE_MIRROR_AT_EDGES;
}

Size taps_of(const Context& in) {
  const std::string_view mode =
      in.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  if (mode == "nearest") return 1;
  return mode.ends_with("cubic") ? 4 : 2;
}

Results sample_grid(const Context& in) {
  const Value image = in[0];
  const Value given_grid = in[1];

  require_rank(image, 3, 7);
  require_rank(given_grid, image.rank(), image.rank());
  const Shape& x = image.shape();
  Shape shape = given_grid.shape();
  shape[0] = x[0];
  shape.back() = std::ssize(x) - 2;
  require_shape(given_grid, shape, "Its grid");
  const Size axes = shape.back();
  const Size points = plugin::AxisSplit(shape, 0).inner / axes;
  const Type type = common_real_type(image, given_grid);
  const Value grid = reshape(cast(given_grid, type), {x[0], points, axes});

  // The grid has the last axis first, and runs from -1 to 1.
  const bool aligns_corners = in.flag("align_corners");
  Results coordinates;
  for (Size axis = 0; axis < axes; ++axis) {
    const Value given = reshape(slice_axis(grid, 2, axes - 1 - axis, 1), {x[0], points});
    const Size span = x[axis + 2] - (aligns_corners ? 1 : 0);
    const Value from_the_start = (given + 1) * (static_cast<double>(span) / 2);
    coordinates.push_back(aligns_corners ? from_the_start : from_the_start + -0.5);
  }
  const Value samples = sample_at(cast(image, type), coordinates, taps_of(in), outside_of(in));
  shape.pop_back();
  shape.insert(shape.begin() + 1, x[1]);
  return {reshape(rounded_to(samples, image.type()), shape)};
}

Value merge_last_axes(Value x) {
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  shape.back() *= x.shape().back();
  return reshape(x, shape);
}

Results affine_grid(const Context& in) {
  const Value matrices = in[0];
  const Value output_size = in[1];

  Shape shape = in.integers(output_size);
  check_size(shape);
  const auto axes = static_cast<std::size_t>(within(std::ssize(shape), 4, 5, "size") - 2);
  const Value theta = widened(matrices);
  require_shape(theta, {shape[0], std::ssize(shape) - 2, std::ssize(shape) - 1}, "Its matrix");
  shape.erase(shape.begin() + 1);
  Shape column(axes + 2, 1);
  column[0] = shape[0];
  column.back() = static_cast<Size>(axes);
  const auto coefficients = [&](std::size_t i) {
    return reshape(slice_axis(theta, 2, static_cast<Size>(i), 1), column);
  };
  // A row of the grid is one axis, its points' coordinates side by side, since a last axis of two
  // or three would make each loop that short.
  const auto along_rows = [&](Value each_point) {
    Shape rows = each_point.shape();
    rows.end()[-2] = shape.back();
    return merge_last_axes(expand(each_point, rows));
  };
  const auto line = [&](std::size_t i, std::size_t later_axes) {
    const auto size = static_cast<double>(shape[axes - i]);
    const Value pixels = cast(iota(in.builder(), shape[axes - i], later_axes), theta.type());
    return in.flag("align_corners") ? pixels * (2 / std::max(size - 1, 1.0)) + -1
                                    : (pixels + 0.5) * (2 / size) + -1;
  };
  const Value offsets = coefficients(axes);
  Value grid = along_rows(offsets + line(0, 1) * coefficients(0));
  for (std::size_t i = 1; i < axes; ++i) grid = grid + line(i, i) * along_rows(coefficients(i));
  shape.push_back(static_cast<Size>(axes));
  return {cast(reshape(grid, shape), matrices.type())};
}

Results align_regions(const Context& in) {
  const Value image = in[0];
  const Value regions = in[1];
  const Value batch_indices = in[2];

  require_rank(image, 4, 4);
  require_shape(regions, {batch_indices.count(), 4}, "Its boxes");
  const bool centred =
      in.opset() >= 16 && in.choice("coordinate_transformation_mode",
                                    {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Type type = common_real_type(image, regions);
  const Value scaled = cast(regions, type) * in.real("spatial_scale", 1);
  const Value first = slice_axis(scaled, 1, 0, 2);
  // In the older manner, no box is smaller than a pixel.
  const Value boxes =
      centred ? scaled + -0.5
              : concat({first, apply(STEPDOWN_OP_MAX, slice_axis(scaled, 1, 2, 2), first + 1)}, 1);
  const Bins bins{.rows = in.integer("output_height", 1),
                  .columns = in.integer("output_width", 1),
                  .samples = within(in.integer("sampling_ratio", 0), 0, 1024, "sampling_ratio"),
                  .takes_largest = in.choice("mode", {"avg", "max"}) == "max"};
  const Value images = reshape(batch_indices, {batch_indices.count()});
  return {cast(roi_align(cast(image, type), boxes, images, bins), image.type())};
}

// Samples what each tap sees, and multiplies that by the weights.
Results deformed_convolution(const Context& in) {
  const Value image = in[0];
  const Value weights = in[1];
  const Value given_offsets = in[2];
  const Value bias = in[3];
  const Value mask = in[4];

  const Window window = convolution_window(in, image, weights);
  const std::size_t axes = window.sizes.size();
  const Shape& x = image.shape();
  const Shape& w = weights.shape();
  const Size groups = within(in.integer("group", 1), 1, w[0], "group");
  const Size fields = within(in.integer("offset_group", 1), 1, x[1], "offset_group");
  Shape out{x[0], w[0]};
  Shape spread = window.kernel;
  for (std::size_t i = 0; i < axes; ++i) out.push_back(window.stops(i));
  spread.insert(spread.end(), out.begin() + 2, out.end());
  check_size(spread);
  const Size taps = element_count(window.kernel);
  const Size stops = element_count(std::span(out).subspan(2));
  const Type type = common_real_type(image, given_offsets);
  const Value offsets =
      reshape(cast(given_offsets, type), {x[0] * fields, taps, static_cast<Size>(axes), stops});
  Results coordinates;
  for (std::size_t i = 0; i < axes; ++i) {
    const auto line = [&](Size count, std::size_t more, Size step) {
      return iota(in.builder(), count, more) * static_cast<double>(step);
    };
    const Value plain = line(window.kernel[i], 2 * axes - 1 - i, window.dilations[i]) +
                        line(out[i + 2], axes - 1 - i, window.strides[i]) +
                        static_cast<double>(-window.before[i]);
    const Value regular = cast(reshape(expand(plain, spread), {taps, 1, stops}), type);
    const Value moved = slice_axis(offsets, 2, static_cast<Size>(i), 1) + regular;
    coordinates.push_back(reshape(moved, {x[0] * fields, taps * stops}));
  }
  Shape parts = x;
  parts[0] *= fields;
  parts[1] /= fields;
  Value seen = sample_at(reshape(cast(image, type), parts), coordinates, 2, STEPDOWN_OUTSIDE_ZEROS);
  seen = cast(seen, image.type());
  if (mask) seen = seen * reshape(mask, {x[0] * fields, 1, taps * stops});
  Value sums = matmul(reshape(weights, {groups, w[0] / groups, w[1] * taps}),
                      reshape(seen, {x[0], groups, w[1] * taps, stops}));
  if (bias) sums = sums + reshape(bias, {groups, w[0] / groups, 1});
  return {reshape(sums, out)};
}

constexpr Operator kSamplingOperators[] = {
    {"AffineGrid", 2, 2, "align_corners", affine_grid},
    {"DeformConv", 3, 5, "dilations group kernel_shape offset_group pads strides",
     deformed_convolution},
    {"GridSample", 2, 2, "align_corners mode padding_mode", sample_grid},
    {"RoiAlign", 3, 3,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     align_regions},
};

}  // namespace

std::span<const Operator> sampling_operators() { return kSamplingOperators; }

}  // namespace stepdown::core::onnx
