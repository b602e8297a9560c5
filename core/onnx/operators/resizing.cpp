// Resizing, one axis at a time, as a weighted sum of a few gathers.

#include <algorithm>
#include <cmath>

#include "common/numbers.hpp"
#include "core/base/errors.hpp"
#include "core/base/limits.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

struct Axis {
  std::size_t index;
  Size from;
  Size to;
  double scale;
  double exact;      // The new size before it was rounded.
  double start = 0;  // Of the region of interest.
  double end = 1;
};

class Resizer {
 public:
  explicit Resizer(const Context& in)
      : in_(in),
        input_(in[0]),
        is_old_(in.opset() < 11 || in.node().op_type == "Upsample"),
        mode_(in.choice("mode", {"nearest", "linear", "cubic"})),
        mapping_(is_old_ ? "asymmetric"
                         : in.choice("coordinate_transformation_mode",
                                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                      "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                      "tf_crop_and_resize"})),
        rounding_(in.choice("nearest_mode",
                            {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {}

  [[nodiscard]] Value run() const {
    Value x =
        mode_ == "nearest" || is_float(input_.type()) ? input_ : cast(input_, STEPDOWN_FLOAT32);
    std::vector<Axis> all = axes();
    std::ranges::sort(all, std::greater(), &Axis::index);
    for (const Axis& axis : all) {
      if (axis.scale != 1 || axis.start != 0 || axis.end != 1) x = resized(x, axis);
    }
    return cast(x, input_.type());
  }

 private:
  [[nodiscard]] std::vector<double> list(Value input, std::size_t count) const {
    if (!input || input.count() == 0) return {};
    require_shape(input, {static_cast<Size>(count)}, "A list of scales, sizes or bounds");
    return in_.known(input).reals();
  }

  [[nodiscard]] std::vector<Axis> axes() const {
    const Value given_region = is_old_ ? Value() : in_[1];
    const Value given_scales = is_old_ ? in_[1] : in_[2];
    const Value given_sizes = in_[3];

    const Shape indices = resolve_axes(in_.list("axes", sequence(input_.rank())), input_.rank());
    std::vector<double> scales = list(given_scales, indices.size());
    if (const auto* given = in_.find<std::vector<float>>("scales"))
      scales.assign(given->begin(), given->end());
    const std::vector<double> sizes = list(given_sizes, indices.size());
    const std::vector<double> region = mapping_ == "tf_crop_and_resize"
                                           ? list(given_region, 2 * indices.size())
                                           : std::vector<double>();
    if ((sizes.empty() ? scales : sizes).size() != indices.size())
      fail_invalid("It has neither scales nor sizes for each axis.");
    const std::string_view policy =
        in_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    scales.resize(indices.size());
    for (std::size_t i = 0; i < sizes.size(); ++i)
      scales[i] = sizes[i] / static_cast<double>(input_.shape()[indices[i]]);
    const bool keeps_ratio = !sizes.empty() && policy != "stretch";
    if (keeps_ratio)
      scales.assign(scales.size(),
                    policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
    std::vector<Axis> all;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const Size from = input_.shape()[indices[i]];
      if (from == 0 && (sizes.empty() || sizes[i] == 0)) continue;
      const double exact =
          sizes.empty() || keeps_ratio ? scales[i] * static_cast<double>(from) : sizes[i];
      // Exporters work the size out in float32.
      const auto to = plugin::convert<Size>(
          keeps_ratio ? exact + 0.5 : (sizes.empty() ? static_cast<float>(exact) : exact));
      all.push_back({static_cast<std::size_t>(indices[i]), within(from, 1, kMaxElements, "size"),
                     within(to, 0, kMaxTaps, "new size"), scales[i], exact});
      if (region.empty()) continue;
      all.back().start = region[i];
      all.back().end = region[i + indices.size()];
    }
    return all;
  }

  // Where in the input an output element lies.
  [[nodiscard]] double source(const Axis& axis, double at) const {
    const auto from = static_cast<double>(axis.from);
    const auto unscaled = [&](double position) { return position * from / axis.exact; };
    if (mapping_ == "asymmetric") return unscaled(at);
    if (mapping_ == "tf_half_pixel_for_nn") return unscaled(at + 0.5);
    if (mapping_ == "align_corners")
      return axis.exact == 1 ? 0 : at * (from - 1) / (axis.exact - 1);
    if (mapping_ == "tf_crop_and_resize") {
      return (axis.start +
              (axis.end - axis.start) * (axis.exact == 1 ? 0.5 : at / (axis.exact - 1))) *
             (from - 1);
    }
    if (mapping_ == "pytorch_half_pixel" && axis.to == 1) return 0;
    const double shift = mapping_ == "half_pixel_symmetric"
                             ? from / 2 * (1 - static_cast<double>(axis.to) / axis.exact)
                             : 0;
    return shift + unscaled(at + 0.5) - 0.5;
  }

  [[nodiscard]] double nearest(const Axis& axis, double point) const {
    // A scale of float32 is seldom the fraction that was meant.
    if (std::fabs(2 * point - std::round(2 * point)) < 2e-7 * std::fabs(2 * point))
      point = std::round(2 * point) / 2;
    const std::string_view old = axis.scale < 1 ? "ceil" : "floor";
    const std::string_view rounding = is_old_ ? old : rounding_;
    if (rounding == "floor" || rounding == "ceil")
      return rounding == "floor" ? std::floor(point) : std::ceil(point);
    return rounding == "round_prefer_floor" ? std::ceil(point - 0.5) : std::floor(point + 0.5);
  }

  [[nodiscard]] Value resized(Value x, const Axis& axis) const {
    const double squeeze = in_.flag("antialias") && axis.scale > 0 ? std::min(axis.scale, 1.0) : 1;
    const double reach = std::ceil((mode_ == "cubic" ? 2 : 1) / squeeze);
    const Size taps = mode_ == "nearest"
                          ? 1
                          : within(plugin::convert<Size>(2 * reach), 2,
                                   kMaxTaps / std::max<Size>(axis.to, 1), "filter's width");
    const double a = in_.real("cubic_coeff_a", -0.75);
    const bool only_inside = in_.flag("exclude_outside");
    const auto last = static_cast<double>(axis.from - 1);
    std::vector<double> pixels(static_cast<std::size_t>(taps * axis.to));
    std::vector<double> weights = pixels;
    std::vector<double> is_outside;
    for (Size i = 0; i < axis.to; ++i) {
      const double point = source(axis, static_cast<double>(i));
      is_outside.push_back(point < 0 || point > last ? 1 : 0);
      double total = 0;
      for (Size tap = 0; tap < taps; ++tap) {
        const double pixel = taps == 1 ? nearest(axis, point)
                                       : std::floor(point) - reach + 1 + static_cast<double>(tap);
        const double distance = std::fabs(pixel - point) * squeeze;
        const double kept = pixels[tap * axis.to + i] = std::clamp(pixel, 0.0, last);
        if (only_inside && kept != pixel) continue;
        total += weights[tap * axis.to + i] =
            mode_ == "cubic" ? cubic_weight(distance, a) : std::max(1 - distance, 0.0);
      }
      for (Size tap = 0; tap < taps && total != 0; ++tap) weights[tap * axis.to + i] /= total;
    }

    Shape along_it(x.rank() - axis.index, 1);
    along_it[0] = axis.to;
    const auto table = [&](const std::vector<double>& values, Size tap, const TensorType& type) {
      return in_.builder().constant(
          Tensor::of(type, std::span(values).subspan(tap * axis.to, axis.to)));
    };
    Value sum;
    for (Size tap = 0; tap < taps; ++tap) {
      Value term = gather(x, table(pixels, tap, {STEPDOWN_INT64, {axis.to}}), axis.index);
      if (taps > 1) term = term * table(weights, tap, {x.type(), along_it});
      sum = sum ? sum + term : term;
    }
    if (mapping_ != "tf_crop_and_resize") return sum;
    return where(table(is_outside, 0, {STEPDOWN_BOOL, along_it}),
                 scalar_like(x, in_.real("extrapolation_value", 0)), sum);
  }

  static constexpr Size kMaxTaps = kMaxMadeUpBytes / 16;

  const Context& in_;
  Value input_;
  bool is_old_;
  std::string_view mode_;
  std::string_view mapping_;
  std::string_view rounding_;
};

Results resize(const Context& in) { return {Resizer(in).run()}; }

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
