// Depthwise convolutions, a band of rows and a panel of channels at a time. The band's input is put
// where it stays in the cache, with its padding. If a pointwise convolution makes that input, it is
// computed straight into the band, and the whole of it never exists.

#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::onednn::own {
namespace {

class Depthwise {
 public:
  Depthwise(Compiler& compiler, const Group& group, Places& places, Place result)
      : kernels_(*compiler.kernels()),
        in_(group.head->inputs[0].shape),
        out_(group.result().shape),
        window_(window_of(*group.head)),
        taps_(kernels_, window_.height * window_.width, out_.channels),
        function_(function_of(group)),
        line_(std::max(window_.left + in_.width,
                       (round_up(out_.width, vector::kDepthwisePixels) - 1) * window_.column_step +
                           (window_.width - 1) * window_.dilation_x + 1) *
              taps_.width),
        reach_((window_.height - 1) * window_.dilation_y + 1) {
    constexpr Size kBandFloats = 96 << 10;
    bands_ = ceil_div(out_.height,
                      std::max<Size>((kBandFloats / line_ - reach_) / window_.row_step + 1, 2));
    while (out_.batch * bands_ * taps_.count() % compiler.threads() != 0 && taps_.count() < 8 &&
           out_.height >= 7 * (bands_ + 1))
      ++bands_;
    band_floats_ = ((ceil_div(out_.height, bands_) - 1) * window_.row_step + reach_) * line_;

    const Group* expansion = group.expansion.get();
    const Value& source = (expansion != nullptr ? expansion->head : group.head)->inputs[0];
    depth_ = source.shape[1];
    x_ = places.add(compiler, &source, Layout::channels_last);
    weights_ =
        places.add(compiler.packed(group.head->inputs[1], taps_.packing(taps_.depth, 1, 0, 1)));
    bias_ = places.add(compiler, bias_of(group));
    bands_memory_ = places.add(compiler.floats(band_floats_ * compiler.threads()));
    y_ = places.add(result);
    if (expansion == nullptr) return;
    expansion_ = places.add(
        compiler.packed(expansion->head->inputs[1],
                        Panels(kernels_, depth_, out_.channels).packing(depth_, depth_, 1, 1)));
    expansion_bias_ = places.add(compiler, bias_of(*expansion));
    expansion_function_ = function_of(*expansion);
    segments_ = segments_of({{0, depth_}});
  }

  void operator()(Data data, dnnl::stream& /*stream*/) const {
    parallel_for(out_.batch * bands_ * taps_.count(), 4 * band_floats_,
                 [&](Size begin, Size end, int thread) {
                   for (Size i = begin; i < end; ++i) {
                     compute(data, i / taps_.count() / bands_, i / taps_.count() % bands_,
                             i % taps_.count(), bands_memory_(data) + thread * band_floats_);
                   }
                 });
  }

 private:
  void compute(Data data, Size image, Size band, Size panel, float* memory) const {
    const Size first = out_.height * band / bands_;
    const Size rows = out_.height * (band + 1) / bands_ - first;
    const Size column = panel * taps_.width;
    fill_band(data, image, panel, first * window_.row_step - window_.top,
              (rows - 1) * window_.row_step + reach_, memory);
    for (Size row = 0; row < rows; ++row) {
      kernels_.depthwise(
          {memory + row * window_.row_step * line_, line_, taps_.width,
           weights_(data) + column * taps_.depth, past(bias_(data), column),
           y_(data) + image * out_.floats() + (first + row) * out_.width * out_.channels + column,
           out_.channels, out_.width, taps_.columns_in(panel), window_, function_});
    }
  }

  void fill_band(Data data, Size image, Size panel, Size top, Size rows, float* memory) const {
    const Size width = taps_.width;
    const Size columns = taps_.columns_in(panel);
    Rows<const float> pixels;
    Rows<float> places;
    Size waiting = 0;
    const auto flush = [&] {
      const Size count = std::exchange(waiting, 0);
      if (expansion_(data) == nullptr || count == 0) {
        for (Size i = 0; i < count; ++i) std::copy_n(pixels[i] + panel * width, columns, places[i]);
        return;
      }
      kernels_.multiply({std::span(pixels).first(count), segments_,
                         expansion_(data) + panel * width * depth_, width, columns, places.data(),
                         0, past(expansion_bias_(data), panel * width), nullptr,
                         expansion_function_});
    };
    for (Size row = top; row < top + rows; ++row, memory += line_) {
      const Size real = row >= 0 && row < in_.height ? in_.width : 0;
      // Lanes past the last channel are computed with too, and garbage there could be slow.
      const Size kept = columns % kernels_.lanes == 0 ? real : 0;
      std::fill_n(memory, window_.left * width, 0.0F);
      std::fill(memory + (window_.left + kept) * width, memory + line_, 0.0F);
      for (Size x = 0; x < real; ++x) {
        pixels[waiting] = x_(data) + ((image * in_.height + row) * in_.width + x) * depth_;
        places[waiting] = memory + (window_.left + x) * width;
        if (++waiting == kMaxRows) flush();
      }
    }
    flush();
  }

  const vector::Kernels& kernels_;
  Image in_;
  Image out_;
  vector::Window window_;
  Panels taps_;
  vector::Function function_;
  Size line_;   // The floats in one row of a band.
  Size reach_;  // The rows under one window.
  Size bands_;  // In one image.
  Size band_floats_;
  Size depth_;  // The channels of `x_`.
  Places::Slot x_, weights_, bias_, bands_memory_, y_;

  Places::Slot expansion_, expansion_bias_;
  vector::Function expansion_function_;
  std::vector<vector::Segment> segments_;
};

}  // namespace

View depthwise(Compiler& compiler, const Group& group) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(group.result().shape));
  Places places;
  Depthwise kernel(compiler, group, places, result.place);
  compiler.add_kernel(group.expansion ? "pointwise and depthwise" : "depthwise", places.all,
                      std::move(kernel));
  return result;
}

}  // namespace stepdown::onednn::own
