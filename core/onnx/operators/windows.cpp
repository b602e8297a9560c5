// Convolution and pooling.

#include <algorithm>

#include "common/axes.hpp"
#include "core/base/errors.hpp"
#include "core/onnx/quantised.hpp"
#include "core/onnx/window.hpp"

namespace stepdown::core::onnx {
namespace {

Shape with_batch_and_channels(Shape spatial) {
  spatial.insert(spatial.begin(), {0, 0});
  return spatial;
}

core::Attribute groups(const Context& in) {
  return {STEPDOWN_ATTR_GROUPS, {std::min<std::int64_t>(in.integer("group", 1), kMaxElements)}};
}

Results convolution(const Context& in) {
  const Value x = in[0];
  const Value weights = in[1];
  const Value bias = in[2];
  const Attributes attributes = convolution_attributes(in, x, weights);
  if (const Value quantised = quantised_convolution(in, attributes)) return {quantised};
  return {in.builder().emit(STEPDOWN_OP_CONV,
                            bias ? Results{x, weights, bias} : Results{x, weights}, attributes)};
}

Results transposed_convolution(const Context& in) {
  const Value x = in[0];
  const Value weights = in[1];
  const Value bias = in[2];

  Window window = convolution_window(in, x, weights);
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
  const Value sums = pad(in.builder().emit(STEPDOWN_OP_CONV_TRANSPOSE, {x, weights}, attributes),
                         with_batch_and_channels(zeros_before),
                         with_batch_and_channels(zeros_after), scalar_like(x, 0));
  if (!bias) return {sums};
  Shape per_channel(axes + 1, 1);
  per_channel[0] = sums.shape()[1];
  return {sums + reshape(bias, std::move(per_channel))};
}

// Also gives, in `overhang`, the padding that ceil_mode adds after what the model states.
Window pooling_window(const Context& in, Shape& overhang) {
  const Value x = in[0];
  require_rank(x, 3, 5);
  if (in.list("kernel_shape").empty()) fail_invalid("Its kernel_shape is empty.");
  Window window(in, x.shape(), checked_list(in, "kernel_shape", x.rank() - 2, 1));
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

Results norm_pool(const Context& in) {
  const Value x = in[0];
  Shape overhang;
  const Window window = pooling_window(in, overhang);
  Attributes attributes = window.attributes({STEPDOWN_ATTR_KERNEL, window.kernel});
  attributes.set({STEPDOWN_ATTR_COUNT_PADS, {1}});
  const auto p = static_cast<double>(in.integer("p", 2));
  const Value mean = in.builder().emit(STEPDOWN_OP_AVERAGE_POOL,
                                       {power(apply(STEPDOWN_OP_ABS, widened(x)), p)}, attributes);
  return {cast(power(mean * static_cast<double>(element_count(window.kernel)), 1 / p), x.type())};
}

Results causal_convolution(const Context& in) {
  const Value input = in[0];
  const Value weights = in[1];
  const Value bias = in[2];
  const Value past_state = in[3];

  require_rank(input, 3, 3);
  require_rank(weights, 3, 3);
  const Shape& x = input.shape();
  const Shape state{x[0], x[1], weights.shape()[2] - 1};
  const Value past = past_state ? past_state : filled(in.builder(), {input.type(), state}, 0);
  require_shape(past, state, "Its past state");
  const Value whole = concat({past, input}, 2);
  const Value sums = in.builder().emit(
      STEPDOWN_OP_CONV, bias ? Results{whole, weights, bias} : Results{whole, weights},
      convolution_window(in, whole, weights).attributes({STEPDOWN_ATTR_GROUPS, {x[1]}}));
  const bool is_plain = in.choice("activation", {"none", "silu", "swish"}) == "none";
  return {is_plain ? sums : apply(STEPDOWN_OP_SWISH, sums), slice_axis(whole, 2, x[2], state[2])};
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
  const Value input = in[0];
  Shape overhang;
  const Window window = pooling_window(in, overhang);
  const Attributes attributes = window.attributes({STEPDOWN_ATTR_KERNEL, window.kernel});
  const Value x = type_info(input.type()).bytes == 1 ? cast(input, STEPDOWN_FLOAT32) : input;
  const Value largest =
      cast(in.builder().emit(STEPDOWN_OP_MAX_POOL, {x}, attributes), input.type());
  if (!in.wants_output(1)) return {largest};
  const Value positions = in.builder().emit(STEPDOWN_OP_MAX_POOL_INDICES, {x}, attributes);
  return {largest, in.flag("storage_order") ? column_major(positions, window.sizes) : positions};
}

constexpr Operator kWindowOperators[] = {
    {"AveragePool", 1, 1,
     "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", average_pool},
    {"CausalConvWithState", 2, 4, "activation", causal_convolution},
    {"Conv", 2, 3, "auto_pad dilations group kernel_shape pads strides", convolution},
    {"ConvTranspose", 2, 3,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     transposed_convolution},
    {"LpPool", 1, 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", norm_pool},
    {"MaxPool", 1, 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
     max_pool},
};

}  // namespace

std::span<const Operator> window_operators() { return kWindowOperators; }

}  // namespace stepdown::core::onnx
