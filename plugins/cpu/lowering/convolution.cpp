// A convolution is a matrix product with a row for each output pixel, whose terms are the inputs
// under that pixel's window. With the channels last, each row of a window is one run of memory. So
// the product kernel reads the windows where they lie, and no im2col matrix is built.

#include <algorithm>

#include "plugins/cpu/lowering/bfloat16.hpp"
#include "plugins/cpu/lowering/convolutions.hpp"
#include "plugins/cpu/lowering/gemm.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/padding.hpp"

namespace stepdown::cpu {
namespace {

using plugin::Node;

// ---- The input ----

// An image with its channels last, inside which every window lies whole.
struct PaddedImage {
  Place place;
  Image size;
};

PaddedImage padded_input(Compiler& compiler, const Node& node, const Window2d& window) {
  const plugin::Value& input = node.inputs[0];
  const Image out(node.output.shape);
  const Image in(input.shape);
  Image covered = in;
  covered.height = (out.height - 1) * window.stride_y + window.extent_y();
  covered.width = (out.width - 1) * window.stride_x + window.extent_x();

  const View view = compiler.view(input);
  const bool sees_padding = window.pad_top != 0 || window.pad_left != 0 ||
                            covered.height > in.height || covered.width > in.width;
  if (!sees_padding && view.layout.is_channels_last()) return {view.place, in};
  const std::size_t rank = input.shape.size();
  const Shape before = for_rank(rank, {0, 0, window.pad_top, window.pad_left});
  const Shape shape = for_rank(rank, {in.batch, in.channels, covered.height, covered.width});
  return {padded_with_zeros(compiler, view, before, Layout::channels_last(shape)).place, covered};
}

// The runs of memory under a window, of which a group takes `channels` from each pixel.
std::vector<Segment> runs_under(const Window2d& window, const Image& in, Size channels) {
  const bool taps_adjoin = window.dilation_x == 1 && channels == in.channels;
  std::vector<Segment> runs;
  for (Size y = 0; y < window.height; ++y) {
    const Size row = y * window.dilation_y * in.row_floats();
    if (taps_adjoin) {
      runs.push_back({row, window.width * channels});
      continue;
    }
    for (Size x = 0; x < window.width; ++x)
      runs.push_back({row + x * window.dilation_x * in.channels, channels});
  }
  return runs;
}

// ---- Layers with few output channels ----
//
// They would leave most of each vector empty. So several neighbouring pixels are computed as one,
// with that many times the channels, from a window that is wide enough for them all.

Window2d merged_window(Window2d window, Size pixels) {
  window.width += (pixels - 1) * window.stride_x;
  window.stride_x *= pixels;
  return window;
}

Size pixels_to_merge(const Window2d& window, const Image& in, const Image& out, Size lanes) {
  if (2 * out.channels > lanes || window.dilation_x > 1) return 1;
  // Costs are in quarters of a vector multiply-add. A term's loads take a little longer than one.
  constexpr Size kPerVector = 4;
  constexpr Size kMinPerTerm = 5;
  constexpr Size kPerRow = 200;
  const auto cost = [&](Size pixels) {
    const Size depth = window.height * merged_window(window, pixels).width * in.channels;
    const Size vectors = ceil_div(pixels * out.channels, lanes);
    const Size rows = out.width / pixels;
    return rows * (kPerRow + depth * std::max(kPerVector * vectors, kMinPerTerm));
  };
  Size best = 1;
  for (Size pixels = 2; pixels * out.channels <= 2 * lanes; ++pixels) {
    if (out.width % pixels == 0 && cost(pixels) < cost(best)) best = pixels;
  }
  return best;
}

// Each pixel's columns hold the weights under its part of the merged window, and zeros elsewhere.
// They all fit one panel.
Packing merged_weights(const Panels& panels, const Window2d& window, Size inputs, Size pixels) {
  const Size outputs = panels.columns / pixels;
  const Size merged_width = merged_window(window, pixels).width;
  const Size taps = window.height * window.width;
  const auto pack = [=](const float* plain, float* packed) {
    std::fill_n(packed, panels.floats(), 0.0F);
    for (Size i = 0; i < outputs * inputs * taps; ++i) {
      const Size output = i / taps / inputs;
      const Size input = i / taps % inputs;
      const Size y = i % taps / window.width;
      const Size x = i % window.width;
      for (Size pixel = 0; pixel < pixels; ++pixel) {
        const Size term = (y * merged_width + pixel * window.stride_x + x) * inputs + input;
        packed[term * panels.width + pixel * outputs + output] = plain[i];
      }
    }
  };
  const Shape sizes{panels.depth, panels.columns, panels.width,   inputs,
                    pixels,       window.height,  window.stride_x};
  return float_packing("merged", sizes, panels.floats(), pack);
}

std::optional<Place> merged_bias(Compiler& compiler, const Group& group, Size pixels) {
  if (pixels == 1 || group.bias == nullptr) return bias_of(compiler, group);
  return compiler.packed(*group.bias, repeated_floats(group.bias->count(), pixels));
}

// ---- The product ----

// From [output][input][tap] to a matrix for each group, whose terms are [tap][input].
Packing grouped_weights(const Panels& panels, Size groups, Size inputs) {
  const Size taps = panels.depth / inputs;
  return panels.packing({.matrices = {{groups, panels.columns * panels.depth}},
                         .terms = {{taps, 1}, {inputs, taps}},
                         .column_step = panels.depth});
}

View lower_as_product(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const plugin::Value& weights = node.inputs[1];
  const Window2d window = Window::of(node).in_2d();
  const auto [source, in] = padded_input(compiler, node, window);
  const Image out(node.output.shape);
  const Size groups = node.attributes.integer(STEPDOWN_ATTR_GROUPS);
  const Size inputs = in.channels / groups;  // These two are of one group.
  const Size outputs = out.channels / groups;

  const Size pixels = groups == 1 ? pixels_to_merge(window, in, out, compiler.kernels()->lanes) : 1;
  const Window2d merged = merged_window(window, pixels);
  const Panels panels(*compiler.kernels(), merged.height * merged.width * inputs, outputs * pixels,
                      uses_bfloat16(node, *compiler.kernels()));
  const Packing packing = pixels > 1 ? merged_weights(panels, window, inputs, pixels)
                                     : grouped_weights(panels, groups, inputs);
  const RowGrid grid{.rows = out.batch * out.height * out.width / pixels,
                     .height = out.height,
                     .width = out.width / pixels,
                     .image_stride = in.floats(),
                     .y_stride = merged.stride_y * in.row_floats(),
                     .x_stride = merged.stride_x * in.channels};
  const auto item_of_group = [=](Size g) {
    return GemmItem{.left_offset = g * inputs,
                    .right_matrix = g,
                    .result_offset = g * outputs,
                    .bias_offset = g * outputs};
  };

  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(node.output.shape));
  add_gemm(compiler, {.left = source,
                      .grid = grid,
                      .segments = segments_of(runs_under(merged, in, inputs)),
                      .right = compiler.packed(weights, packing),
                      .panels = panels,
                      .result = result.place,
                      .result_stride = out.channels * pixels,
                      .bias = merged_bias(compiler, group, pixels),
                      .residual = residual_of(compiler, group, result.layout),
                      .activation = activation_of(group),
                      .batch = groups,
                      .item = item_of_group});
  return result;
}

}  // namespace

View lower_convolution(Compiler& compiler, const Group& group) {
  if (uses_bfloat16(*group.head, *compiler.kernels())) return lower_as_product(compiler, group);
  if (is_depthwise(*group.head)) return lower_depthwise(compiler, group);
  if (suits_winograd(*group.head, *compiler.kernels())) return lower_winograd(compiler, group);
  if (sees_mostly_padding(*group.head)) return lower_by_taps(compiler, group);
  if (suits_line_winograd(*group.head)) return lower_line_winograd(compiler, group);
  return lower_as_product(compiler, group);
}

}  // namespace stepdown::cpu
