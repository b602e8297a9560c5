// A transposed convolution spreads each input pixel over a window of the output. Seen from one tap
// of that window, it is a dense layer from a run of input pixels to output pixels that lie a stride
// apart. So a piece of an output row starts as the bias, and each tap that reaches it adds one
// matrix product to it, in place. No im2col matrix is built, and no two threads add to one pixel.

#include <algorithm>

#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::cpu {
namespace {

class ConvTransposeKernel {
 public:
  ConvTransposeKernel(Compiler& compiler, const Group& group, Place result, Operands& operands)
      : kernels_(*compiler.kernels()),
        in_(group.head->inputs[0].shape),
        out_(group.result().shape),
        window_(Window::of(*group.head).in_2d()),
        taps_(window_.height * window_.width),
        groups_(group.head->attributes.integer(STEPDOWN_ATTR_GROUPS)),
        panels_(kernels_, in_.channels / groups_, out_.channels / groups_),
        segments_(segments_of({{0, panels_.depth}})),
        // One tap reaches every stride-th pixel of a piece.
        pieces_per_row_(ceil_div(ceil_div(out_.width, window_.stride_x), kMinBlockRows)) {
    // From [input][output of the group][tap] to a matrix for each group and tap.
    const Size input_step = panels_.columns * taps_;
    const Packing packing =
        panels_.packing({.matrices = {{groups_, panels_.depth * input_step}, {taps_, 1}},
                         .terms = {{panels_.depth, input_step}},
                         .column_step = taps_});
    input_ = operands.add(compiler.channels_last(group.head->inputs[0]).place);
    weights_ = operands.add(compiler.packed(group.head->inputs[1], packing));
    bias_ = operands.add(bias_of(compiler, group));
    result_ = operands.add(result);
  }

  void operator()(Addresses at) const {
    const Size pieces_per_image = out_.height * pieces_per_row_;
    const Size multiplies_per_pixel = taps_ * groups_ * panels_.floats() / kMultipliesPerWork;
    const Size work_each =
        ceil_div(in_.height * in_.width, pieces_per_image) * multiplies_per_pixel;
    parallel_for(out_.batch * pieces_per_image, work_each, [&](Size begin, Size end) {
      for (Size piece = begin; piece < end; ++piece) {
        const Size row = piece / pieces_per_row_;
        const Range pixels = part_of(out_.width, piece % pieces_per_row_, pieces_per_row_);
        compute_piece(at, row / out_.height, row % out_.height, pixels);
      }
    });
  }

 private:
  void compute_piece(Addresses at, Size image, Size out_y, Range pixels) const {
    float* out_row = result_(at, image * out_.floats() + out_y * out_.row_floats());
    for (Size x = pixels.begin; x < pixels.end; ++x) {
      float* pixel = out_row + x * out_.channels;
      if (bias_.is_present()) {
        std::copy_n(bias_(at), out_.channels, pixel);
      } else {
        std::fill_n(pixel, out_.channels, 0.0F);
      }
    }

    for (Size tap_y = 0; tap_y < window_.height; ++tap_y) {
      const Size window_top = out_y + window_.pad_top - tap_y * window_.dilation_y;
      const Size in_y = window_top / window_.stride_y;
      if (window_top < 0 || window_top % window_.stride_y != 0 || in_y >= in_.height) continue;
      const float* in_row = input_(at, image * in_.floats() + in_y * in_.row_floats());
      for (Size tap_x = 0; tap_x < window_.width; ++tap_x)
        add_tap(at, tap_y, tap_x, in_row, out_row, pixels);
    }
  }

  // Input pixel x reaches output pixel x * stride + shift.
  void add_tap(Addresses at, Size tap_y, Size tap_x, const float* in_row, float* out_row,
               Range pixels) const {
    const Size stride = window_.stride_x;
    const Size shift = tap_x * window_.dilation_x - window_.pad_left;
    const auto first_input_from = [&](Size out_x) {
      return std::min(ceil_div(std::max<Size>(out_x - shift, 0), stride), in_.width);
    };
    const Range inputs{first_input_from(pixels.begin), first_input_from(pixels.end)};
    if (inputs.size() == 0) return;

    const float* first_input = in_row + inputs.begin * in_.channels;
    float* first_output = out_row + (inputs.begin * stride + shift) * out_.channels;
    RowPointers<const float> left;
    RowPointers<float> sums;
    for (Size g = 0; g < groups_; ++g) {
      point_at_rows(left, inputs.size(), first_input + g * panels_.depth, in_.channels);
      point_at_rows(sums, inputs.size(), first_output + g * panels_.columns,
                    stride * out_.channels);
      const Size matrix = g * taps_ + tap_y * window_.width + tap_x;
      accumulate(std::span(left).first(inputs.size()), weights_(at, matrix * panels_.floats()),
                 sums.data());
    }
  }

  // The sums are their own residual. That is right only for a product of one pass, so each segment
  // is a product of its own.
  void accumulate(std::span<const float* const> rows, const float* weights,
                  float* const* sums) const {
    for (Size panel = 0; panel < panels_.count(); ++panel) {
      for (const Segment& segment : segments_) {
        kernels_.multiply(
            {.rows = rows,
             .segments = {&segment, 1},
             .panel = weights + panels_.offset(panel) + segment.offset * panels_.width,
             .width = panels_.width,
             .columns = panels_.columns_in(panel),
             .out = sums,
             .first_column = panels_.first_column(panel),
             .residual = sums});
      }
    }
  }

  const VectorKernels& kernels_;
  Image in_;
  Image out_;
  Window2d window_;
  Size taps_;
  Size groups_;
  Panels panels_;  // Of one group and tap.
  std::vector<Segment> segments_;
  Size pieces_per_row_;
  Operand<> input_;
  Operand<> weights_;
  Operand<> bias_;
  Operand<> result_;
};

}  // namespace

View lower_conv_transpose(Compiler& compiler, const Group& group) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(group.result().shape));
  Operands operands;
  ConvTransposeKernel kernel(compiler, group, result.place, operands);
  compiler.add_kernel("transposed convolution", operands.places(), std::move(kernel));
  return result;
}

}  // namespace stepdown::cpu
