// Depthwise convolutions, a band of rows and a panel of channels at a time. The band's input is put
// where it stays in the cache, with its padding. If a pointwise convolution makes that input, it is
// computed straight into the band, and the whole of it never exists.

#include <algorithm>
#include <utility>

#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::cpu {
namespace {

// Neighbouring bands share some input rows, which are fetched for both. So bands shouldn't be low.
constexpr Size kMinBandRows = 2;
// They are cut further, to give the threads equal shares, only if they stay this high, and if there
// are too few panels to even the shares out.
constexpr Size kMinBalancedBandRows = 7;
constexpr Size kManyPanels = 8;

// A band has room for several windows, a stride apart. With one window in a row the stride means
// nothing, and could be of any size.
Window2d window_of(const plugin::Node& convolution) {
  Window2d window = Window::of(convolution).in_2d();
  if (convolution.output.shape.back() == 1) window.stride_x = 1;
  return window;
}

class DepthwiseKernel {
 public:
  DepthwiseKernel(Compiler& compiler, const Group& group, Place result, Operands& operands)
      : kernels_(*compiler.kernels()),
        copy_floats_(compiler.functions().matrices_of(sizeof(float)).copy),
        in_(group.head->inputs[0].shape),
        out_(group.result().shape),
        window_(window_of(*group.head)),
        panels_(kernels_, window_.height * window_.width, out_.channels),
        activation_(activation_of(group)),
        band_row_floats_(band_row_pixels() * panels_.width),
        bands_(count_bands(compiler.threads())),
        band_floats_(input_rows_for(ceil_div(out_.height, bands_)) * band_row_floats_) {
    const Group& first_layer = group.expansion ? *group.expansion : group;
    const plugin::Value& source = first_layer.head->inputs[0];
    source_channels_ = source.shape[1];
    source_ = operands.add(compiler.channels_last(source).place);

    const Size taps = panels_.depth;
    const Packing packing = panels_.packing({.terms = {{taps, 1}}, .column_step = taps});
    weights_ = operands.add(compiler.packed(group.head->inputs[1], packing));
    bias_ = operands.add(bias_of(compiler, group));
    band_memory_ = operands.add(compiler.scratch_floats(band_floats_ * compiler.threads()));
    result_ = operands.add(result);
    if (group.expansion) add_expansion(compiler, *group.expansion, operands);
  }

  void operator()(Addresses at) const {
    const Size panels = panels_.count();
    parallel_for(
        out_.batch * bands_ * panels, 4 * band_floats_, [&](Size begin, Size end, int thread) {
          for (Size task = begin; task < end; ++task) {
            const Size image = task / panels / bands_;
            const Range rows = part_of(out_.height, task / panels % bands_, bands_);
            convolve_band(at, image, rows, task % panels, band_memory_(at, thread * band_floats_));
          }
        });
  }

 private:
  // The pointwise convolution. Its panels have the same columns as the depthwise one's.
  struct Expansion {
    Panels panels;
    std::vector<Segment> segments;
    Operand<> weights;
    Operand<> bias;
    Activation activation;
  };

  void add_expansion(Compiler& compiler, const Group& group, Operands& operands) {
    const Size depth = source_channels_;
    const Panels panels(kernels_, depth, out_.channels);
    const Packing packing = panels.packing({.terms = {{depth, 1}}, .column_step = depth});
    expansion_ = Expansion{.panels = panels,
                           .segments = segments_of({{0, depth}}),
                           .weights = operands.add(compiler.packed(group.head->inputs[1], packing)),
                           .bias = operands.add(bias_of(compiler, group)),
                           .activation = activation_of(group)};
  }

  // Room for the padding, and for all that the kernel reads past the last pixel.
  [[nodiscard]] Size band_row_pixels() const {
    const Size windows = round_up(out_.width, kDepthwisePixels);
    return std::max(window_.pad_left + in_.width,
                    (windows - 1) * window_.stride_x + window_.extent_x());
  }

  [[nodiscard]] Size input_rows_for(Size output_rows) const {
    return (output_rows - 1) * window_.stride_y + window_.extent_y();
  }

  [[nodiscard]] Size count_bands(int threads) const {
    const Size input_rows = kDepthwiseBandFloats / band_row_floats_;
    const Size output_rows = (input_rows - window_.extent_y()) / window_.stride_y + 1;
    Size bands = ceil_div(out_.height, std::max(output_rows, kMinBandRows));
    if (panels_.count() >= kManyPanels) return bands;
    const auto is_balanced = [&] { return out_.batch * bands * panels_.count() % threads == 0; };
    while (!is_balanced() && out_.height >= kMinBalancedBandRows * (bands + 1)) ++bands;
    return bands;
  }

  void convolve_band(Addresses at, Size image, Range rows, Size panel, float* band) const {
    const Size top = rows.begin * window_.stride_y - window_.pad_top;
    fill_band(at, image, {top, top + input_rows_for(rows.size())}, panel, band);

    const Size channel = panels_.first_column(panel);
    for (Size row = rows.begin; row < rows.end; ++row) {
      kernels_.depthwise(
          {.in = band + (row - rows.begin) * window_.stride_y * band_row_floats_,
           .in_row_stride = band_row_floats_,
           .in_pixel_stride = panels_.width,
           .weights = weights_(at, panels_.offset(panel)),
           .bias = bias_(at, channel),
           .out = result_(at, image * out_.floats() + row * out_.row_floats() + channel),
           .out_pixel_stride = out_.channels,
           .pixels = out_.width,
           .channels = panels_.columns_in(panel),
           .window = window_,
           .activation = activation_});
    }
  }

  // `rows` are the input's, and may reach into the padding. Pixels are queued, so that the product
  // kernel gets many at once, even from short rows.
  void fill_band(Addresses at, Size image, Range rows, Size panel, float* band) const {
    const Size width = panels_.width;
    const Size source_channels = source_channels_;
    // Lanes past the last channel are computed with too, and garbage there could be slow.
    const bool has_spare_lanes = panels_.columns_in(panel) % kernels_.lanes != 0;
    RowPointers<const float> from;
    RowPointers<float> to;
    Size queued = 0;
    for (Size row = rows.begin; row < rows.end; ++row) {
      const Size pixels = row >= 0 && row < in_.height ? in_.width : 0;
      float* line = band + (row - rows.begin) * band_row_floats_;
      float* data = line + window_.pad_left * width;
      std::fill(line, data, 0.0F);
      std::fill(has_spare_lanes ? data : data + pixels * width, line + band_row_floats_, 0.0F);
      if (pixels == 0) continue;
      const float* source = source_(at, (image * in_.height + row) * in_.width * source_channels_);
      if (!expansion_) {
        copy_channels(source, data, panel);
        continue;
      }
      for (Size x = 0; x < pixels;) {
        const Size count = std::min(pixels - x, kMaxRows - queued);
        for (Size i = 0; i < count; ++i) from[queued + i] = source + (x + i) * source_channels;
        for (Size i = 0; i < count; ++i) to[queued + i] = data + (x + i) * width;
        x += count;
        queued += count;
        if (queued == kMaxRows)
          expand(at, std::span(from).first(std::exchange(queued, 0)), to.data(), panel);
      }
    }
    if (queued > 0) expand(at, std::span(from).first(queued), to.data(), panel);
  }

  // One panel's channels of a row of pixels.
  void copy_channels(const float* from, float* to, Size panel) const {
    copy_floats_({.from = reinterpret_cast<const std::uint8_t*>(from + panels_.first_column(panel)),
                  .from_stride = source_channels_,
                  .to = reinterpret_cast<std::uint8_t*>(to),
                  .to_stride = panels_.width,
                  .rows = in_.width,
                  .columns = panels_.columns_in(panel)});
  }

  // Computes one panel's channels of these pixels.
  void expand(Addresses at, std::span<const float* const> from, float* const* to,
              Size panel) const {
    kernels_.multiply({.rows = from,
                       .segments = expansion_->segments,
                       .panel = expansion_->weights(at, expansion_->panels.offset(panel)),
                       .width = panels_.width,
                       .columns = panels_.columns_in(panel),
                       .out = to,
                       .bias = expansion_->bias(at, panels_.first_column(panel)),
                       .activation = expansion_->activation});
  }

  const VectorKernels& kernels_;
  decltype(MatrixKernels::copy) copy_floats_;
  Image in_;
  Image out_;
  Window2d window_;
  Panels panels_;  // Of the weights: a term is a tap, and a column a channel.
  Activation activation_;
  Size band_row_floats_;
  Size bands_;  // In one image.
  Size band_floats_;
  Size source_channels_;
  Operand<> source_;  // The expansion's input, if there is one.
  Operand<> weights_;
  Operand<> bias_;
  Operand<> band_memory_;  // A band for each thread.
  Operand<> result_;
  std::optional<Expansion> expansion_;
};

}  // namespace

View lower_depthwise(Compiler& compiler, const Group& group) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(group.result().shape));
  Operands operands;
  DepthwiseKernel kernel(compiler, group, result.place, operands);
  const char* name = group.expansion ? "pointwise and depthwise" : "depthwise";
  compiler.add_kernel(name, operands.places(), std::move(kernel));
  return result;
}

}  // namespace stepdown::cpu
