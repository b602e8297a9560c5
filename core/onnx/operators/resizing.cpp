// Resizing, one axis at a time, by tables of the pixels that are read and of their weights.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/interpolation.hpp"
#include "common/numbers.hpp"
#include "core/base/errors.hpp"
#include "core/base/limits.hpp"
#include "core/graph/sampling.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

// How one axis is resampled. Each output element is a weighted sum of `taps()` input pixels.
struct ResizeFilter {
  std::size_t axis;
  Size from;
  Size to;
  double scale;
  double exact_size;  // The new size before it was rounded.
  double start = 0;   // Of the region of interest.
  double end = 1;

  // The node's attributes, which are the same for all axes.
  std::string mode{};
  std::string mapping{};
  std::string rounding{};
  double cubic_coefficient = 0;
  bool antialiases = false;
  bool excludes_outside = false;

  [[nodiscard]] std::string description() const {
    return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}", from, to, scale, exact_size, start,
                       end, mode, mapping, rounding, cubic_coefficient, antialiases,
                       excludes_outside);
  }

  // Antialiasing stretches the filter over all the pixels that merge into one.
  [[nodiscard]] double stretch() const {
    return antialiases && scale > 0 ? std::max(1 / scale, 1.0) : 1;
  }
  [[nodiscard]] double reach() const { return std::ceil((mode == "cubic" ? 2 : 1) * stretch()); }
  [[nodiscard]] Size taps() const {
    return mode == "nearest" ? 1 : plugin::convert<Size>(2 * reach());
  }
  [[nodiscard]] bool weights_add_up_to_one() const { return stretch() == 1 && !excludes_outside; }

  // Where in the input an output element lies.
  [[nodiscard]] double source(Size element) const {
    const auto at = static_cast<double>(element);
    const auto old_size = static_cast<double>(from);
    const auto new_size = static_cast<double>(to);
    const auto unscaled = [&](double position) { return position * old_size / exact_size; };
    if (mapping == "half_pixel") return unscaled(at + 0.5) - 0.5;
    if (mapping == "asymmetric") return unscaled(at);
    if (mapping == "pytorch_half_pixel") return to == 1 ? 0 : unscaled(at + 0.5) - 0.5;
    if (mapping == "tf_half_pixel_for_nn") return unscaled(at + 0.5);
    // These two meet the ends exactly, whatever was rounded off the size.
    if (mapping == "align_corners") return to == 1 ? 0 : at * (old_size - 1) / (new_size - 1);
    if (mapping == "tf_crop_and_resize")
      return (start + (end - start) * (to == 1 ? 0.5 : at / (new_size - 1))) * (old_size - 1);
    const double centring = old_size / 2 * (1 - new_size / exact_size);  // half_pixel_symmetric
    return centring + unscaled(at + 0.5) - 0.5;
  }

  [[nodiscard]] double nearest(double point) const {
    // A scale of float32 is seldom the fraction that was meant.
    if (std::fabs(2 * point - std::round(2 * point)) < 2e-7 * std::fabs(2 * point))
      point = std::round(2 * point) / 2;
    if (rounding == "floor") return std::floor(point);
    if (rounding == "ceil") return std::ceil(point);
    return rounding == "round_prefer_floor" ? std::ceil(point - 0.5) : std::floor(point + 0.5);
  }

  // It may lie outside the input.
  [[nodiscard]] double pixel(double point, Size tap) const {
    if (mode == "nearest") return nearest(point);
    return std::floor(point) - reach() + 1 + static_cast<double>(tap);
  }

  [[nodiscard]] double clamped(double position) const {
    return std::clamp(position, 0.0, static_cast<double>(from - 1));
  }

  [[nodiscard]] double weight(double point, Size tap) const {
    const double position = pixel(point, tap);
    if (excludes_outside && clamped(position) != position) return 0;
    const double distance = std::fabs(position - point) / stretch();
    return mode == "cubic" ? plugin::cubic_weight(distance, cubic_coefficient)
                           : std::max(1 - distance, 0.0);
  }

  [[nodiscard]] double total_weight(double point) const {
    if (weights_add_up_to_one()) return 1;
    double total = 0;
    for (Size tap = 0; tap < taps(); ++tap) total += weight(point, tap);
    return total != 0 ? total : 1;
  }
};

// Gives the numbers of an output element that lies at `point` in the input.
using FilterColumn = void (*)(const ResizeFilter& filter, double point, std::span<double> numbers);

void pixels_at(const ResizeFilter& filter, double point, std::span<double> pixels) {
  for (Size tap = 0; tap < std::ssize(pixels); ++tap)
    pixels[tap] = filter.clamped(filter.pixel(point, tap));
}

void weights_at(const ResizeFilter& filter, double point, std::span<double> weights) {
  const double total = filter.total_weight(point);
  for (Size tap = 0; tap < std::ssize(weights); ++tap)
    weights[tap] = filter.weight(point, tap) / total;
}

void is_outside_at(const ResizeFilter& filter, double point, std::span<double> is_outside) {
  is_outside[0] = filter.clamped(point) != point ? 1 : 0;
}

// [rows, new size]. The table is only a recipe, so a long one takes no memory before the plan is
// known to fit.
Value filter_table(Builder& builder, const ResizeFilter& filter, const std::string& name, Type type,
                   Size rows, FilterColumn column_at) {
  const TensorType table{type, {rows, filter.to}};
  check_size(table.shape);
  const std::string identity = name + " " + filter.description();
  const auto fill = [=](std::byte* bytes) {
    std::vector<double> column(rows);
    plugin::visit_type(type, [&]<class T>(T /*zero*/) {
      for (Size i = 0; i < filter.to; ++i) {
        column_at(filter, filter.source(i), column);
        for (Size row = 0; row < rows; ++row)
          reinterpret_cast<T*>(bytes)[row * filter.to + i] = plugin::convert<T>(column[row]);
      }
    });
  };
  return builder.constant(
      Constant::deferred(table, hash_bytes(identity.data(), identity.size()), fill));
}

Value resize_axis(const Context& in, Value x, const ResizeFilter& filter) {
  Builder& builder = in.builder();
  const Size taps = within(filter.taps(), 1, kMaxNodes, "filter's width");
  const Value pixels = filter_table(builder, filter, "pixels", STEPDOWN_INT64, taps, pixels_at);
  Value resized;
  if (taps == 1) {
    resized = gather(x, reshape(pixels, {filter.to}), filter.axis);
  } else {
    const Value weights = filter_table(builder, filter, "weights", x.type(), taps, weights_at);
    resized = resample(x, pixels, weights, filter.axis);
  }
  if (filter.mapping != "tf_crop_and_resize") return resized;

  Shape along_axis(x.rank() - filter.axis, 1);
  along_axis[0] = filter.to;
  const Value is_outside =
      filter_table(builder, filter, "outside", STEPDOWN_BOOL, 1, is_outside_at);
  return where(reshape(is_outside, along_axis), scalar_like(x, in.real("extrapolation_value", 0)),
               resized);
}

// An inner axis costs the most for each element, so it has its turn while the tensor is smallest:
// after the other axes that shrink, or before the others that grow.
bool is_resized_before(const ResizeFilter& a, const ResizeFilter& b) {
  const bool a_shrinks = a.to < a.from;
  const bool b_shrinks = b.to < b.from;
  if (a_shrinks != b_shrinks) return a_shrinks;
  return a_shrinks ? a.axis < b.axis : a.axis > b.axis;
}

bool is_old_form(const Context& in) { return in.opset() < 11 || in.node().op_type == "Upsample"; }

void read_attributes(const Context& in, ResizeFilter& filter) {
  filter.mode = in.choice("mode", {"nearest", "linear", "cubic"});
  filter.mapping =
      in.choice("coordinate_transformation_mode",
                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                 "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  filter.rounding =
      in.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  filter.cubic_coefficient = in.real("cubic_coeff_a", -0.75);
  filter.antialiases = in.flag("antialias");
  filter.excludes_outside = in.flag("exclude_outside");
  if (!is_old_form(in)) return;
  filter.mapping = "asymmetric";
  filter.rounding = filter.scale < 1 ? "ceil" : "floor";
}

// Of the axes that the node names.
std::vector<ResizeFilter> resize_filters(const Context& in) {
  const Value input = in[0];
  const Value given_region = is_old_form(in) ? Value() : in[1];
  const Value given_scales = is_old_form(in) ? in[1] : in[2];
  const Value given_sizes = in[3];
  const auto list = [&](Value given, std::size_t count) {
    if (!given || given.count() == 0) return std::vector<double>();
    require_shape(given, {static_cast<Size>(count)}, "A list of scales, sizes or bounds");
    return in.known(given).reals();
  };

  const Shape axes = resolve_axes(in.list("axes", sequence(input.rank())), input.rank());
  std::vector<double> scales = list(given_scales, axes.size());
  if (const auto* given = in.find<std::vector<float>>("scales"))
    scales.assign(given->begin(), given->end());
  const std::vector<double> sizes = list(given_sizes, axes.size());
  if ((sizes.empty() ? scales : sizes).size() != axes.size())
    fail_invalid("It has neither scales nor sizes for each axis.");

  const std::string_view policy =
      in.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  scales.resize(axes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i)
    scales[i] = sizes[i] / static_cast<double>(input.shape()[axes[i]]);
  const bool keeps_ratio = !sizes.empty() && policy != "stretch";
  if (keeps_ratio) {
    scales.assign(scales.size(),
                  policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
  }

  std::vector<ResizeFilter> filters;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size from = input.shape()[axes[i]];
    if (from == 0 && (sizes.empty() || sizes[i] == 0)) continue;
    const bool is_scaled = sizes.empty() || keeps_ratio;
    const double exact_size = is_scaled ? scales[i] * static_cast<double>(from) : sizes[i];
    // Exporters work the size out in float32, as far as that can count.
    const bool fits_float32 = exact_size < 0x1p24;
    const double size = sizes.empty() && fits_float32 ? static_cast<float>(exact_size) : exact_size;
    const auto to = plugin::convert<Size>(keeps_ratio ? size + 0.5 : size);

    ResizeFilter filter{.axis = static_cast<std::size_t>(axes[i]),
                        .from = within(from, 1, kMaxElements, "size"),
                        .to = within(to, 0, kMaxElements, "new size"),
                        .scale = scales[i],
                        .exact_size = exact_size};
    read_attributes(in, filter);
    const bool crops = filter.mapping == "tf_crop_and_resize";
    const std::vector<double> region = list(crops ? given_region : Value(), 2 * axes.size());
    if (!region.empty()) {
      filter.start = region[i];
      filter.end = region[i + axes.size()];
    }
    filters.push_back(std::move(filter));
  }
  return filters;
}

Results resize(const Context& in) {
  const Value input = in[0];
  std::vector<ResizeFilter> filters = resize_filters(in);
  const auto crops = [](const ResizeFilter& each) { return each.start != 0 || each.end != 1; };
  // A scale such as 1.1 may leave a size as it is. Like ONNX Runtime, and mostly PyTorch, we then
  // copy the tensor if that holds for all axes, or with antialiasing, each axis for which it does.
  const auto keeps_size = [&](const ResizeFilter& each) {
    return each.to == each.from && !crops(each);
  };
  if (std::ranges::all_of(filters, keeps_size)) return {input};

  const bool interpolates = filters[0].mode != "nearest";
  Value x = interpolates ? as_real(input) : input;
  std::ranges::sort(filters, is_resized_before);
  for (const ResizeFilter& filter : filters) {
    const bool is_copied = keeps_size(filter) && (filter.scale == 1 || filter.antialiases);
    if (!is_copied) x = resize_axis(in, x, filter);
  }
  return {rounded_to(x, input.type())};
}

constexpr Operator kResizingOperators[] = {
    {"Resize", 1, 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     resize},
    {"Upsample", 1, 2, "mode scales", resize},
};

}  // namespace

std::span<const Operator> resizing_operators() { return kResizingOperators; }

}  // namespace stepdown::core::onnx
