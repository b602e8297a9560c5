// Convolution and pooling.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/graph/errors.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

Shape checked_list(const Context& in, std::string_view name, std::size_t count,
                   std::int64_t least) {
  Shape values = in.list(name, Shape());
  if (values.empty()) values.assign(count, least);
  const auto out_of_range = [&](std::int64_t value) { return value < least || value > INT32_MAX; };
  if (values.size() != count || std::any_of(values.begin(), values.end(), out_of_range)) {
    fail_invalid(fmt::format("Its attribute '{}' is out of range.", name),
                 fmt::format("[{}]", fmt::join(values, ", ")),
                 fmt::format("{} values from {} to {}", count, least, INT32_MAX));
  }
  return values;
}

// A window's attributes, made explicit. Each list has one value per spatial axis.
struct Window {
  Shape sizes;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
  std::string_view auto_pad;

  Window(const Context& in, Shape taps)
      : sizes(in[0].shape().begin() + 2, in[0].shape().end()),
        kernel(std::move(taps)),
        strides(checked_list(in, "strides", sizes.size(), 1)),
        dilations(checked_list(in, "dilations", sizes.size(), 1)),
        before(checked_list(in, "pads", 2 * sizes.size(), 0)),
        after(before.begin() + std::ssize(sizes), before.end()),
        auto_pad(in.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    before.resize(sizes.size());
    if (auto_pad == "VALID") before = after = Shape(sizes.size(), 0);
    check_size(kernel);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      // So that these products can't overflow.
      check_size({sizes[i], strides[i]});
      check_size({kernel[i], dilations[i]});
    }
  }

  [[nodiscard]] bool keeps_size() const { return auto_pad.starts_with("SAME"); }
  [[nodiscard]] std::int64_t extent(std::size_t i) const {
    return window_extent(kernel[i], dilations[i]);
  }

  // The odd one goes to the end only under SAME_UPPER.
  void share_padding(std::size_t i, std::int64_t total) {
    before[i] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[i] = total - before[i];
  }

  void pad_to_keep_size() {
    for (std::size_t i = 0; keeps_size() && i < sizes.size(); ++i) {
      const std::int64_t steps = (sizes[i] + strides[i] - 1) / strides[i] - 1;
      share_padding(i, std::max<std::int64_t>(steps * strides[i] + extent(i) - sizes[i], 0));
    }
  }

  [[nodiscard]] Attributes attributes(core::Attribute extra) const {
    return {{STEPDOWN_ATTR_STRIDES, strides},
            {STEPDOWN_ATTR_DILATIONS, dilations},
            {STEPDOWN_ATTR_PADS_BEFORE, before},
            {STEPDOWN_ATTR_PADS_AFTER, after},
            std::move(extra)};
  }
};

Shape with_batch_and_channels(Shape spatial) {
  spatial.insert(spatial.begin(), {0, 0});
  return spatial;
}

Window convolution_window(const Context& in) {
  require_rank(in[1], 3, 5);
  require_rank(in[0], in[1].rank(), in[1].rank());
  Shape kernel(in[1].shape().begin() + 2, in[1].shape().end());
  if (in.list("kernel_shape", kernel) != kernel) {
    fail_invalid("Its kernel_shape doesn't fit the weights.", shape_text(in.list("kernel_shape")),
                 shape_text(kernel));
  }
  return {in, std::move(kernel)};
}

core::Attribute groups(const Context& in) {
  return {STEPDOWN_ATTR_GROUPS, {std::min<std::int64_t>(in.integer("group", 1), kMaxElements)}};
}

Results convolution(const Context& in) {
  Window window = convolution_window(in);
  window.pad_to_keep_size();
  return {in.builder().emit(STEPDOWN_OP_CONV, in.inputs(), window.attributes(groups(in)))};
}

Results transposed_convolution(const Context& in) {
  Window window = convolution_window(in);
  const std::size_t axes = window.sizes.size();
  const Shape extra = checked_list(in, "output_padding", axes, 0);
  Shape wanted = in.list("output_shape", Shape());
  if (!wanted.empty()) {
    // Some exporters put batch and channels in front.
    wanted = checked_list(in, "output_shape", wanted.size() > axes ? axes + 2 : axes, 1);
    wanted.erase(wanted.begin(), wanted.end() - std::ssize(extra));
  }
  // What reaches beyond the full result is zeros, and the bias.
  Shape zeros_before(axes, 0);
  Shape zeros_after(axes, 0);
  for (std::size_t i = 0; i < axes; ++i) {
    const std::int64_t full =
        (window.sizes[i] - 1) * window.strides[i] + window.extent(i) + extra[i];
    if (!wanted.empty() || window.keeps_size()) {
      const std::int64_t cut =
          full - (wanted.empty() ? window.sizes[i] * window.strides[i] : wanted[i]);
      window.share_padding(i, std::max<std::int64_t>(cut, 0));
      window.after[i] += std::min<std::int64_t>(cut, 0);
    }
    window.after[i] -= extra[i];
    zeros_after[i] = std::max<std::int64_t>(-window.after[i], 0);
    window.after[i] += zeros_after[i];
  }
  const Attributes attributes = window.attributes(groups(in));
  if (zeros_after == zeros_before) {
    return {in.builder().emit(STEPDOWN_OP_CONV_TRANSPOSE, in.inputs(), attributes)};
  }
  const Value sums = pad(in.builder().emit(STEPDOWN_OP_CONV_TRANSPOSE, {in[0], in[1]}, attributes),
                         with_batch_and_channels(zeros_before),
                         with_batch_and_channels(zeros_after), scalar_like(in[0], 0));
  if (!in[2]) return {sums};
  Shape per_channel(axes + 1, 1);
  per_channel[0] = sums.shape()[1];
  return {sums + reshape(in[2], std::move(per_channel))};
}

// Also gives, in `overhang`, the padding that ceil_mode adds after what the model states.
Window pooling_window(const Context& in, Shape& overhang) {
  require_rank(in[0], 3, 5);
  if (in.list("kernel_shape").empty()) fail_invalid("Its kernel_shape is empty.");
  Window window(in, checked_list(in, "kernel_shape", in[0].rank() - 2, 1));
  window.pad_to_keep_size();
  overhang.assign(window.sizes.size(), 0);
  for (std::size_t i = 0; in.flag("ceil_mode") && i < overhang.size(); ++i) {
    const std::int64_t stride = window.strides[i];
    const std::int64_t data_end = window.before[i] + window.sizes[i];
    const std::int64_t room = data_end + window.after[i] - window.extent(i);
    if (room <= -stride) continue;
    std::int64_t last_start = (room + stride - 1) / stride * stride;
    if (last_start >= data_end) last_start -= stride;  // No window starts after the data.
    const std::int64_t after = std::max<std::int64_t>(last_start + window.extent(i) - data_end, 0);
    overhang[i] = std::max<std::int64_t>(after - window.after[i], 0);
    window.after[i] = after;
  }
  return window;
}

Results average_pool(const Context& in) {
  Shape overhang;
  Window window = pooling_window(in, overhang);
  Value x = in[0];
  bool count_pads = in.flag("count_include_pad");
  if (count_pads && overhang != Shape(overhang.size(), 0)) {
    // The stated padding counts and the overhang doesn't, so make the first part of the data.
    for (std::size_t i = 0; i < overhang.size(); ++i) window.after[i] -= overhang[i];
    x = pad(x, with_batch_and_channels(window.before), with_batch_and_channels(window.after),
            scalar_like(x, 0));
    window.before.assign(overhang.size(), 0);
    window.after = overhang;
    count_pads = false;
  }
  Attributes attributes = window.attributes({STEPDOWN_ATTR_KERNEL, window.kernel});
  attributes.set({STEPDOWN_ATTR_COUNT_PADS, {count_pads ? 1 : 0}});
  return {in.builder().emit(STEPDOWN_OP_AVERAGE_POOL, {x}, std::move(attributes))};
}

// Row-major positions in x, renumbered with each channel in column-major order.
Value column_major(Value positions, const Shape& sizes) {
  const auto number = [&](std::int64_t value) {
    return positions.builder().integers({}, Shape{value});
  };
  const auto modulo = [&](Value a, std::int64_t b) {
    return apply(STEPDOWN_OP_REMAINDER, a, number(b));
  };
  const Shape strides = plugin::dense_strides(sizes);
  Value result = positions - modulo(positions, element_count(sizes));
  std::int64_t stride = 1;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    result = result + modulo(positions / number(strides[i]), sizes[i]) * number(stride);
    stride *= sizes[i];
  }
  return result;
}

Results max_pool(const Context& in) {
  Shape overhang;
  const Window window = pooling_window(in, overhang);
  const Attributes attributes = window.attributes({STEPDOWN_ATTR_KERNEL, window.kernel});
  const Value x = type_info(in[0].type()).bytes == 1 ? cast(in[0], STEPDOWN_FLOAT32) : in[0];
  const Value largest =
      cast(in.builder().emit(STEPDOWN_OP_MAX_POOL, {x}, attributes), in[0].type());
  if (!in.wants_output(1)) return {largest};
  const Value positions = in.builder().emit(STEPDOWN_OP_MAX_POOL_INDICES, {x}, attributes);
  return {largest, in.flag("storage_order") ? column_major(positions, window.sizes) : positions};
}

constexpr Operator kOperators[] = {
    {"AveragePool", 1, 1,
     "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", average_pool},
    {"Conv", 2, 3, "auto_pad dilations group kernel_shape pads strides", convolution},
    {"ConvTranspose", 2, 3,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     transposed_convolution},
    {"MaxPool", 1, 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
     max_pool},
};

}  // namespace

std::span<const Operator> window_operators() { return kOperators; }

}  // namespace stepdown::core::onnx
