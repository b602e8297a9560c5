// Ops that read images at points that come from data.

#include "common/axes.hpp"
#include "core/onnx/window.hpp"

namespace stepdown::core::onnx {
namespace {

Value vector_of(Value like, const std::vector<double>& values) {
  return like.builder().constant(Tensor::of({like.type(), {std::ssize(values)}}, values));
}

Value sample(Value x, Value points, Size taps, Outside outside, bool at_centres) {
  return x.builder().emit(kSample, {x, points},
                          {{kMode, {taps, static_cast<Size>(outside), at_centres ? 1 : 0}}},
                          {x.type(), {x.shape()[0], x.shape()[1], points.shape()[1]}});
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
  const bool corners = in.flag("align_corners");
  // The grid has the last axis first, and runs from -1 to 1.
  const Value grid =
      reversed(reshape(widened(given_grid),
                       {x[0], plugin::AxisSplit(shape, 0).inner / shape.back(), shape.back()}),
               2);
  std::vector<double> halves;
  for (const Size size : std::span(x).subspan(2))
    halves.push_back(static_cast<double>(size - (corners ? 1 : 0)) / 2);
  const Value points = (grid + 1) * vector_of(grid, halves) + (corners ? 0 : -0.5);
  const std::string_view mode =
      in.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = in.choice("padding_mode", {"zeros", "border", "reflection"});
  const Outside beyond = padding == "border" ? Outside::kBorder : Outside::kReflection;
  const Size taps = mode.ends_with("cubic") ? 4 : 2;
  shape.pop_back();
  shape.insert(shape.begin() + 1, x[1]);
  const Value samples = sample(as_real(image), points, mode == "nearest" ? 1 : taps,
                               padding == "zeros" ? Outside::kZeros : beyond, corners);
  return {reshape(rounded_to(samples, image.type()), shape)};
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
  Value grid = coefficients(axes);
  for (std::size_t i = 0; i < axes; ++i) {
    const auto size = static_cast<double>(shape[axes - i]);
    const Value pixels = cast(iota(in.builder(), shape[axes - i], i + 1), theta.type());
    const Value line = in.flag("align_corners") ? pixels * (2 / std::max(size - 1, 1.0)) + -1
                                                : (pixels + 0.5) * (2 / size) + -1;
    grid = grid + line * coefficients(i);
  }
  return {cast(grid, matrices.type())};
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
  const Value scaled = widened(regions) * in.real("spatial_scale", 1);
  const Value first = slice_axis(scaled, 1, 0, 2);
  // In the older manner, no box is smaller than a pixel.
  const Value boxes =
      centred ? scaled + -0.5
              : concat({first, apply(STEPDOWN_OP_MAX, slice_axis(scaled, 1, 2, 2), first + 1)}, 1);
  const Shape mode{within(in.integer("sampling_ratio", 0), 0, 1024, "sampling_ratio"),
                   in.choice("mode", {"avg", "max"}) == "max" ? 1 : 0};
  return {in.builder().emit(kRoiAlign, {image, boxes, batch_indices}, {{kMode, mode}},
                            {image.type(),
                             {batch_indices.count(), image.shape()[1],
                              in.integer("output_height", 1), in.integer("output_width", 1)}})};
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
  Results coordinates;
  for (std::size_t i = 0; i < axes; ++i) {
    const auto line = [&](Size count, std::size_t more, Size step) {
      return iota(in.builder(), count, more) * static_cast<double>(step);
    };
    const Value plain = line(window.kernel[i], 2 * axes - 1 - i, window.dilations[i]) +
                        line(out[i + 2], axes - 1 - i, window.strides[i]) +
                        static_cast<double>(-window.before[i]);
    coordinates.push_back(reshape(expand(plain, spread), {taps, stops, 1}));
  }
  const auto count = static_cast<Size>(axes);
  const Value offsets =
      transpose(reshape(widened(given_offsets), {x[0] * fields, taps, count, stops}), {0, 1, 3, 2});
  const Value points = reshape(offsets + cast(concat(coordinates, 2), offsets.type()),
                               {x[0] * fields, taps * stops, count});
  Shape parts = x;
  parts[0] *= fields;
  parts[1] /= fields;
  Value seen = sample(reshape(image, parts), points, 2, Outside::kZeros, false);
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
