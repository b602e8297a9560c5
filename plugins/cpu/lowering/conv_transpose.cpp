// A transposed convolution spreads each input pixel over a window of the output. One matrix product
// gives what each pixel sends to each tap of its window. A second step, known as col2im, adds up
// what arrives at each output pixel.

#include <algorithm>

#include "plugins/cpu/lowering/gemm.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::cpu {
namespace {

// As [input pixel][tap][output channel]. Each tap of each group is an item of the batch.
Place add_contributions(Compiler& compiler, const plugin::Node& node, Size taps) {
  const plugin::Value& input = node.inputs[0];
  const plugin::Value& weights = node.inputs[1];  // [input][output of the group][tap]
  const Image in(input.shape);
  const Image out(node.output.shape);
  const Size groups = node.attributes.integer(STEPDOWN_ATTR_GROUPS);
  const Size inputs = in.channels / groups;  // These two are of one group.
  const Size outputs = out.channels / groups;
  const Size pixels = input.count() / in.channels;

  const Panels panels(*compiler.kernels(), inputs, outputs);
  const Packing packing =
      panels.packing({.matrices = {{groups, inputs * outputs * taps}, {taps, 1}},
                      .terms = {{inputs, outputs * taps}},
                      .column_step = taps});
  const auto item = [=](Size index) {
    const Size g = index / taps;
    const Size tap = index % taps;
    return GemmItem{.left_offset = g * inputs,
                    .right_matrix = index,
                    .result_offset = tap * out.channels + g * outputs};
  };
  const Place contributions = compiler.scratch_floats(pixels * taps * out.channels);
  add_gemm(compiler, {.left = compiler.channels_last(input).place,
                      .grid = RowGrid::of_matrix(pixels, in.channels),
                      .segments = segments_of({{0, inputs}}),
                      .right = compiler.packed(weights, packing),
                      .panels = panels,
                      .result = contributions,
                      .result_stride = taps * out.channels,
                      .batch = groups * taps,
                      .item = item});
  return contributions;
}

// Works by output rows, so that no two threads add to one pixel.
struct Col2Im {
  // `contributions` are those of the row's image. `bias` may be null.
  void sum_row(const float* contributions, const float* bias, Size out_y, float* row) const {
    for (Size i = 0; i < out.row_floats(); i += out.channels) {
      if (bias != nullptr) {
        std::copy_n(bias, out.channels, row + i);
      } else {
        std::fill_n(row + i, out.channels, 0.0F);
      }
    }
    for (Size tap_y = 0; tap_y < window.height; ++tap_y) {
      const Size window_top = out_y + window.pad_top - tap_y * window.dilation_y;
      const Size in_y = window_top / window.stride_y;
      if (window_top < 0 || window_top % window.stride_y != 0 || in_y >= in.height) continue;
      for (Size in_x = 0; in_x < in.width; ++in_x) {
        const Size pixel = in_y * in.width + in_x;
        const Size first_tap = (pixel * window.height + tap_y) * window.width;
        add_taps(contributions + first_tap * out.channels, in_x, row);
      }
    }
  }

  // One row of one input pixel's window.
  void add_taps(const float* taps, Size in_x, float* row) const {
    for (Size tap_x = 0; tap_x < window.width; ++tap_x) {
      const Size out_x = in_x * window.stride_x + tap_x * window.dilation_x - window.pad_left;
      if (out_x < 0 || out_x >= out.width) continue;
      float* sums = row + out_x * out.channels;
      std::transform(sums, sums + out.channels, taps + tap_x * out.channels, sums, std::plus());
    }
  }

  Image in;
  Image out;
  Window2d window;
};

}  // namespace

View lower_conv_transpose(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const Image in(node.inputs[0].shape);
  const Image out(node.output.shape);
  const Window2d window = Window::of(node).in_2d();
  const Size taps = window.height * window.width;
  const Size floats_per_image = in.height * in.width * taps * out.channels;

  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(node.output.shape));
  Operands operands;
  const auto contributions = operands.add(add_contributions(compiler, node, taps));
  const auto bias = operands.add(bias_of(compiler, group));
  const auto y = operands.add(result.place);
  const Col2Im col2im{in, out, window};
  compiler.add_kernel("col2im", operands.places(), [=](Addresses at) {
    const Size work_each = out.row_floats() + floats_per_image / out.height;
    parallel_for(out.batch * out.height, work_each, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        const float* of_image = contributions(at, i / out.height * floats_per_image);
        col2im.sum_row(of_image, bias(at), i % out.height, y(at, i * out.row_floats()));
      }
    });
  });
  return result;
}

}  // namespace stepdown::cpu
