// Resizing one axis. The tensor is seen as [outer, size, inner] around it, in the order in which it
// lies. The inner elements are a pixel's channels; if there is only one, each line is a plane.

#include "plugins/cpu/lowering/auxiliary/tap_table.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

class ResampleKernel {
 public:
  ResampleKernel(Compiler& compiler, const plugin::Node& node, const AxisLines& input, Place result,
                 Operands& operands)
      : kernels_(auxiliary_kernels(compiler.kernels())),
        split_(input.split),
        taps_(node.inputs[1].shape[0]),
        points_(node.inputs[1].shape[1]),
        node_(node.id()),
        x_(operands.add(input.view.place)),
        pixels_(operands.add<const Size>(int64_indices(compiler, node.inputs[1]))),
        weights_(operands.add(compiler.row_major(node.inputs[2]).place)),
        y_(operands.add(result)) {}

  // A piece is some points of one line, or some whole lines: whichever there are more of.
  void operator()(Addresses at) const {
    check_indices({pixels_(at), static_cast<std::size_t>(taps_ * points_)}, split_.size, node_);
    if (split_.outer >= points_) {
      parallel_for(split_.outer, points_ * taps_ * split_.inner, [&](Size begin, Size end) {
        resample(at, {begin, end}, {0, points_});
      });
    } else {
      parallel_for(points_, split_.outer * taps_ * split_.inner, [&](Size begin, Size end) {
        resample(at, {0, split_.outer}, {begin, end});
      });
    }
  }

 private:
  void resample(Addresses at, Range lines, Range points) const {
    TapTable table;
    for (Size first = points.begin; first < points.end; first += table.points()) {
      table.clear();
      for (Size point = first; point < points.end && !table.is_full(); ++point)
        add_point(at, point, table);
      apply(at, table, lines, first);
    }
  }

  void add_point(Addresses at, Size point, TapTable& table) const {
    table.start_point(taps_);
    for (Size tap = point; tap < taps_ * points_; tap += points_)
      table.add(from_the_start(*pixels_(at, tap), split_.size), *weights_(at, tap));
    table.end_point();
  }

  void apply(Addresses at, const TapTable& table, Range lines, Size first_point) const {
    const auto from_line = [&](Size line, Size channels) {
      return Interpolation{.taps = table.lists(),
                           .channels = channels,
                           .x = x_(at, line * split_.size * split_.inner),
                           .y = y_(at, (line * points_ + first_point) * split_.inner),
                           .x_stride = split_.size,
                           .y_stride = points_};
    };
    if (split_.inner == 1) return kernels_.interpolate_planes(from_line(lines.begin, lines.size()));
    for (Size line = lines.begin; line < lines.end; ++line)
      kernels_.interpolate_channels_last(from_line(line, split_.inner));
  }

  const AuxiliaryKernels& kernels_;
  plugin::AxisSplit split_;
  Size taps_;
  Size points_;
  std::uint64_t node_;
  Operand<> x_;
  Operand<const Size> pixels_;
  Operand<> weights_;
  Operand<> y_;
};

}  // namespace

View lower_resample(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const AxisLines input =
      lines_along(compiler, compiler.view(node.inputs[0]), node.attributes.axis());
  View result = compiler.allocate(STEPDOWN_FLOAT32, input.layout_for(node.output.shape));
  Operands operands;
  const ResampleKernel kernel(compiler, node, input, result.place, operands);
  compiler.add_kernel("resample", operands.places(), kernel);
  return result;
}

}  // namespace stepdown::cpu
