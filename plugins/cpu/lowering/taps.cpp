// A convolution, plain or transposed, one tap at a time. Seen from one tap of the window, it is a
// dense layer from some input pixels to some output pixels. So a block of the output starts as the
// bias, and each tap adds one matrix product to the pixels that it reaches, in place. Nothing is
// spent on padding, no im2col matrix is built, and no two threads add to one pixel.

#include <algorithm>

#include "plugins/cpu/lowering/convolutions.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/panels.hpp"
#include "plugins/cpu/lowering/window.hpp"

namespace stepdown::cpu {
namespace {

// One spatial axis of a window.
struct WindowAxis {
  static constexpr Size kNone = -1;

  // The input position that a tap brings to an output position, or kNone.
  [[nodiscard]] Size source(Size out, Size tap) const {
    Size in = out * stride + tap * dilation - pad;
    if (is_transposed) {
      const Size start = out + pad - tap * dilation;
      in = start % stride == 0 ? start / stride : kNone;
    }
    return in >= 0 && in < in_size ? in : kNone;
  }

  // The share of all the taps of all the outputs that reach an input.
  [[nodiscard]] double share_inside(Size out_size, Size taps) const {
    Size inside = 0;
    for (Size tap = 0; tap < taps; ++tap) {
      const auto first_output_from = [&](Size in) {
        return std::min(ceil_div(std::max<Size>(in + pad - tap * dilation, 0), stride), out_size);
      };
      inside += first_output_from(in_size) - first_output_from(0);
    }
    return static_cast<double>(inside) / static_cast<double>(out_size * taps);
  }

  bool is_transposed;
  Size in_size;
  Size stride;
  Size dilation;
  Size pad;
};

struct WindowAxes {
  explicit WindowAxes(const plugin::Node& node) : window(Window::of(node).in_2d()) {
    const bool is_transposed = node.op == STEPDOWN_OP_CONV_TRANSPOSE;
    const Image in(node.inputs[0].shape);
    y = {is_transposed, in.height, window.stride_y, window.dilation_y, window.pad_top};
    x = {is_transposed, in.width, window.stride_x, window.dilation_x, window.pad_left};
  }

  Window2d window;
  WindowAxis y{};
  WindowAxis x{};
};

class TapsKernel {
 public:
  TapsKernel(Compiler& compiler, const Group& group, const View& result, Operands& operands)
      : kernels_(*compiler.kernels()),
        activate_(group.activation != nullptr ? compiler.functions().activate : nullptr),
        activation_(activation_of(group)),
        in_(group.head->inputs[0].shape),
        out_(group.result().shape),
        axes_(*group.head),
        taps_(axes_.window.height * axes_.window.width),
        groups_(group.head->attributes.integer(STEPDOWN_ATTR_GROUPS)),
        panels_(kernels_, in_.channels / groups_, out_.channels / groups_),
        pixels_(out_.batch * out_.height * out_.width),
        blocks_(round_up(ceil_div(pixels_, kMinBlockRows), compiler.threads())) {
    for (Size g = 0; g < groups_; ++g)
      segments_.push_back(segments_of({{g * panels_.depth, panels_.depth}}));
    input_ = operands.add(compiler.channels_last(group.head->inputs[0]).place);
    weights_ = operands.add(compiler.packed(group.head->inputs[1], packing()));
    bias_ = operands.add(bias_of(compiler, group));
    residual_ = operands.add(residual_of(compiler, group, result.layout));
    result_ = operands.add(result.place);
  }

  void operator()(Addresses at) const {
    const Size multiplies_per_pixel = taps_ * groups_ * panels_.floats() / kMultipliesPerWork;
    parallel_for(blocks_, pixels_ / blocks_ * multiplies_per_pixel, [&](Size begin, Size end) {
      for (Size block = begin; block < end; ++block) {
        const Range pixels = part_of(pixels_, block, blocks_);
        start_sums(at, pixels);
        for (Size tap = 0; tap < taps_; ++tap) add_tap(at, tap, pixels);
        float* sums = result_(at, pixels.begin * out_.channels);
        if (activate_ != nullptr) activate_(activation_, sums, sums, pixels.size() * out_.channels);
      }
    });
  }

 private:
  // To a matrix for each group and tap. A convolution's weights are [output][input][tap], and a
  // transposed one's [input][output][tap].
  [[nodiscard]] Packing packing() const {
    const bool is_transposed = axes_.x.is_transposed;
    const Size group_floats = panels_.depth * panels_.columns * taps_;
    return panels_.packing(
        {.matrices = {{groups_, group_floats}, {taps_, 1}},
         .terms = {{panels_.depth, is_transposed ? panels_.columns * taps_ : taps_}},
         .column_step = is_transposed ? taps_ : panels_.depth * taps_});
  }

  void start_sums(Addresses at, Range pixels) const {
    for (Size pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      float* sums = result_(at, pixel * out_.channels);
      if (bias_.is_present()) {
        std::copy_n(bias_(at), out_.channels, sums);
      } else {
        std::fill_n(sums, out_.channels, 0.0F);
      }
      if (const float* residual = residual_(at, pixel * out_.channels))
        std::transform(sums, sums + out_.channels, residual, sums, std::plus());
    }
  }

  void add_tap(Addresses at, Size tap, Range pixels) const {
    RowPointers<const float> left;
    RowPointers<float> sums;
    Size reached = 0;
    for (Size row = pixels.begin / out_.width; row * out_.width < pixels.end; ++row) {
      const Size in_y = axes_.y.source(row % out_.height, tap / axes_.window.width);
      if (in_y == WindowAxis::kNone) continue;
      const float* in_row = input_(at, row / out_.height * in_.floats() + in_y * in_.row_floats());
      const Size row_start = row * out_.width;
      const Size end = std::min(pixels.end - row_start, out_.width);
      for (Size x = std::max<Size>(pixels.begin - row_start, 0); x < end; ++x) {
        const Size in_x = axes_.x.source(x, tap % axes_.window.width);
        if (in_x == WindowAxis::kNone) continue;
        left[reached] = in_row + in_x * in_.channels;
        sums[reached] = result_(at, (row_start + x) * out_.channels);
        ++reached;
      }
    }
    if (reached == 0) return;
    for (Size g = 0; g < groups_; ++g) {
      const float* weights = weights_(at, (g * taps_ + tap) * panels_.floats());
      accumulate(std::span(left).first(reached), g, weights, sums.data());
    }
  }

  void accumulate(std::span<const float* const> rows, Size group, const float* weights,
                  float* const* sums) const {
    for (Size panel = 0; panel < panels_.count(); ++panel) {
      kernels_.multiply({.rows = rows,
                         .segments = segments_[group],
                         .panel = weights + panels_.offset(panel),
                         .width = panels_.width,
                         .columns = panels_.columns_in(panel),
                         .out = sums,
                         .first_column = group * panels_.columns + panels_.first_column(panel),
                         .adds_to_out = true});
    }
  }

  const VectorKernels& kernels_;
  decltype(FunctionKernels::activate) activate_;  // Null without an activation.
  Activation activation_;
  Image in_;
  Image out_;
  WindowAxes axes_;
  Size taps_;
  Size groups_;
  Panels panels_;                               // Of one group and tap.
  std::vector<std::vector<Segment>> segments_;  // Of each group.
  Size pixels_;                                 // Of the whole result.
  Size blocks_;
  Operand<> input_;
  Operand<> weights_;
  Operand<> bias_;
  Operand<> residual_;
  Operand<> result_;
};

}  // namespace

// As the widely dilated layers of segmentation models do.
bool sees_mostly_padding(const plugin::Node& convolution) {
  // Each tap reads and writes the sums again, which only a deep product repays.
  constexpr Size kMinDepth = 64;
  constexpr double kMaxShareInside = 2.0 / 3;
  const WindowAxes axes(convolution);
  const Image out(convolution.output.shape);
  const double inside = axes.y.share_inside(out.height, axes.window.height) *
                        axes.x.share_inside(out.width, axes.window.width);
  const bool is_dilated = axes.y.dilation > 1 || axes.x.dilation > 1;
  return is_dilated && convolution.inputs[1].shape[1] >= kMinDepth && inside <= kMaxShareInside;
}

View lower_by_taps(Compiler& compiler, const Group& group) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(group.result().shape));
  Operands operands;
  TapsKernel kernel(compiler, group, result, operands);
  const bool is_transposed = group.head->op == STEPDOWN_OP_CONV_TRANSPOSE;
  compiler.add_kernel(is_transposed ? "transposed convolution" : "product by taps",
                      operands.places(), std::move(kernel));
  return result;
}

}  // namespace stepdown::cpu
