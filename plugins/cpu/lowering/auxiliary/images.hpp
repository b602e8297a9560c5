// The input and the result of an op that interpolates all the channels of its images alike.
#pragma once

#include "common/axes.hpp"
#include "plugins/cpu/lowering/auxiliary/tap_table.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {

// Both have their channels last, or both lie in planes.
class InterpolatedImages {
 public:
  // `taps_each` is about how many pixels go into one point.
  InterpolatedImages(Compiler& compiler, const plugin::Node& node, Size taps_each,
                     Operands& operands)
      : kernels_(auxiliary_kernels(compiler.kernels())),
        in_(node.inputs[0].shape, 1),
        out_(node.output.shape, 1) {
    const plugin::Value& x = node.inputs[0];
    // Vectors of channels are several times as fast, which may repay turning the images round.
    constexpr Size kMinChannels = 8;
    constexpr Size kMinReadsOfEachPixel = 4;
    const bool is_read_often = node.output.count() * taps_each >= kMinReadsOfEachPixel * x.count();
    const bool lies_so = compiler.view(x).layout.is_channels_last() && in_.size > 1;
    has_channels_last_ = lies_so || (in_.size >= kMinChannels && is_read_often);

    const auto layout_for = has_channels_last_ ? Layout::channels_last : Layout::row_major;
    x_ = operands.add(compiler.view(x, layout_for(x.shape)).place);
    result_ = compiler.allocate(STEPDOWN_FLOAT32, layout_for(node.output.shape));
    y_ = operands.add(result_.place);
  }

  [[nodiscard]] const View& result() const { return result_; }
  [[nodiscard]] Size channels() const { return in_.size; }

  // Reads one image of the input, and writes the table's points to one item of the result.
  void interpolate(Addresses at, const TapTable& table, Size image, Size item, Size first_point,
                   bool takes_largest = false) const {
    const Size point_stride = has_channels_last_ ? channels() : 1;
    const auto kernel =
        has_channels_last_ ? kernels_.interpolate_channels_last : kernels_.interpolate_planes;
    kernel({.taps = table.lists(),
            .channels = channels(),
            .x = x_(at, image * channels() * in_.inner),
            .y = y_(at, item * channels() * out_.inner + first_point * point_stride),
            .x_stride = in_.inner,
            .y_stride = out_.inner,
            .takes_largest = takes_largest});
  }

 private:
  const AuxiliaryKernels& kernels_;
  plugin::AxisSplit in_;
  plugin::AxisSplit out_;
  bool has_channels_last_;
  View result_;
  Operand<> x_;
  Operand<> y_;
};

}  // namespace stepdown::cpu
