// The ops that ONNX Runtime's optimiser leaves in the UNet and the VAE of a diffusion model. Their
// images have the channels last.

#include "core/base/errors.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

// The weights have their input channels last too.
Results convolution_of_channels_last(const Context& in) {
  const Value x = to_channels_first(in[0]);
  const Value weights = to_channels_first(in[1]);
  const Value bias = in[2];
  return {to_channels_last(translate_as("Conv", in, {x, weights, bias})[0])};
}

// x has its channels first. The result has the node's layout.
Value activated_group_norm(const Context& in, Value x) {
  const Value scale = in[1];
  const Value shift = in[2];

  const bool has_silu = within(in.integer("activation"), 0, 1, "activation") == 1;
  const auto epsilon = static_cast<float>(in.real("epsilon", 1e-5F));
  Value y = translate_part("GroupNormalization", in, {x, scale, shift},
                           {{"epsilon", epsilon}, {"num_groups", in.integer("groups")}});
  if (has_silu) y = apply(STEPDOWN_OP_SWISH, y);
  return in.flag("channels_last", true) ? to_channels_last(y) : y;
}

Value image_with_channels_first(const Context& in, Value image) {
  require_rank(image, 4, 4);
  return in.flag("channels_last", true) ? to_channels_first(image) : image;
}

Results image_group_norm(const Context& in) {
  return {activated_group_norm(in, image_with_channels_first(in, in[0]))};
}

Results skip_group_norm(const Context& in) {
  const Value x = image_with_channels_first(in, in[0]);
  const Value skip = in[3];  // An image, or one number for each item and channel.
  const Value bias = in[4];

  const Size channels = x.shape()[1];
  Value addend =
      skip.rank() == 2 ? unsqueezed(unsqueezed(skip, 2), 3) : image_with_channels_first(in, skip);
  if (bias) {
    require_shape(bias, {channels}, "Its bias");
    addend = addend + reshape(bias, {channels, 1, 1});
  }
  const Value sum = x + addend;
  require_shape(sum, x.shape(), "Its sum with the skip");
  return {activated_group_norm(in, sum),
          in.flag("channels_last", true) ? to_channels_last(sum) : sum};
}

Results add_bias_and_skip(const Context& in) {
  const Value x = in[0];
  const Value bias = in[1];
  const Value skip = in[2];
  return {x + bias + skip};
}

// GEGLU: the second half of the channels gates the first.
Results gated_gelu(const Context& in) {
  const Value x = in[0];
  const Value bias = in[1];

  const Value sum = x + bias;
  require_rank(sum, 3, 3);
  const Size half = sum.shape()[2] / 2;
  if (sum.shape()[2] != 2 * half)
    fail_shape("Its channels can't be halved.", shape_text(sum.shape()), "an even number of them");
  return {slice_axis(sum, 2, 0, half) * apply(STEPDOWN_OP_GELU, slice_axis(sum, 2, half, half))};
}

constexpr Operator kDiffusionOperators[] = {
    {"com.microsoft.BiasAdd", 3, 3, "", add_bias_and_skip},
    {"com.microsoft.BiasSplitGelu", 2, 2, "", in_float32<gated_gelu>},
    {"com.microsoft.GroupNorm", 3, 3, "activation channels_last epsilon groups",
     in_float32<image_group_norm>},
    {"com.microsoft.NhwcConv", 2, 3, "auto_pad dilations group kernel_shape pads strides",
     convolution_of_channels_last},
    {"com.microsoft.SkipGroupNorm", 4, 5, "activation channels_last epsilon groups",
     in_float32<skip_group_norm>},
};

}  // namespace

std::span<const Operator> diffusion_operators() { return kDiffusionOperators; }

}  // namespace stepdown::core::onnx
