// Sampling images at coordinates that come from data. The taps of many points are worked out once,
// and then serve all the channels.

#include "common/interpolation.hpp"
#include "plugins/cpu/lowering/auxiliary/images.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::cpu {
namespace {

Size taps_of_each_point(const plugin::Node& node) {
  Size taps = 1;
  for (std::size_t axis = 1; axis < node.inputs.size(); ++axis)
    taps *= node.attributes.integer(STEPDOWN_ATTR_TAPS);
  return taps;
}

class SampleKernel {
 public:
  SampleKernel(Compiler& compiler, const plugin::Node& node, Operands& operands)
      : max_taps_(taps_of_each_point(node)),
        images_(compiler, node, max_taps_, operands),
        batch_(node.output.shape[0]),
        points_(node.output.shape[2]) {
    const Size taps = node.attributes.integer(STEPDOWN_ATTR_TAPS);
    const Size outside = node.attributes.integer(STEPDOWN_ATTR_OUTSIDE);
    for (std::size_t input = 1; input < node.inputs.size(); ++input) {
      const Size size = node.inputs[0].shape[input + 1];
      axes_.push_back({.size = size,
                       .sampled = {size, taps, outside},
                       .coordinates = operands.add(compiler.row_major(node.inputs[input]).place)});
    }
  }

  [[nodiscard]] const View& result() const { return images_.result(); }

  void operator()(Addresses at) const {
    constexpr Size kWorkOfATap = 8;
    const Size work_each = max_taps_ * (images_.channels() + kWorkOfATap);
    parallel_for(batch_ * points_, work_each, [&](Size begin, Size end) {
      TapTable table;
      for (Size first = begin; first < end; first += table.points()) {
        const Size image = first / points_;
        const Size stop = std::min(end, (image + 1) * points_);
        table.clear();
        for (Size point = first; point < stop && !table.is_full(); ++point)
          add_point(at, point, table);
        images_.interpolate(at, table, image, image, first % points_);
      }
    });
  }

 private:
  static constexpr std::size_t kMaxAxes = 5;

  struct Axis {
    Size size;
    plugin::SampledAxis sampled;
    Operand<> coordinates;
  };

  // The usual case, without a branch for each tap: four pixels that all lie inside a plane.
  bool add_bilinear_point(float y, float x, TapTable& table) const {
    const Size height = axes_[0].size;
    const Size width = axes_[1].size;
    const auto is_inside = [](double at, Size size) {
      return at >= 0 && at < static_cast<double>(size - 1);
    };
    if (!is_inside(y, height) || !is_inside(x, width)) return false;
    const auto row = static_cast<Size>(y);
    const auto column = static_cast<Size>(x);
    const float down = y - static_cast<float>(row);
    const float across = x - static_cast<float>(column);
    const Size corner = row * width + column;
    table.start_point(4);
    table.add(corner, (1 - down) * (1 - across));
    table.add(corner + 1, (1 - down) * across);
    table.add(corner + width, down * (1 - across));
    table.add(corner + width + 1, down * across);
    table.end_point();
    return true;
  }

  void add_point(Addresses at, Size point, TapTable& table) const {
    const bool is_bilinear = axes_.size() == 2 && max_taps_ == 4;
    if (is_bilinear && add_bilinear_point(*axes_[0].coordinates(at, point),
                                          *axes_[1].coordinates(at, point), table))
      return;

    std::array<plugin::AxisTaps, kMaxAxes> taps;
    bool is_nowhere = false;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      const float coordinate = *axes_[i].coordinates(at, point);
      is_nowhere = is_nowhere || std::isnan(coordinate);
      taps[i] = axes_[i].sampled.taps_at(coordinate);
    }
    table.start_point(max_taps_);
    if (is_nowhere) {
      table.add(0, NAN);
    } else {
      add_products(taps.data(), 0, {0, 1}, table);
    }
    table.end_point();
  }

  // Each choice of one tap from `axis` and from each axis after it, joined to one of those before.
  void add_products(const plugin::AxisTaps* taps, std::size_t axis, plugin::Tap so_far,
                    TapTable& table) const {
    const bool is_last = axis + 1 == axes_.size();
    const Size first_pixel = so_far.pixel * axes_[axis].size;
    for (const plugin::Tap& tap : taps[axis]) {
      const plugin::Tap joined{first_pixel + tap.pixel, so_far.weight * tap.weight};
      if (is_last) {
        table.add(joined.pixel, joined.weight);
      } else {
        add_products(taps, axis + 1, joined, table);
      }
    }
  }

  Size max_taps_;
  InterpolatedImages images_;
  Size batch_;
  Size points_;
  std::vector<Axis> axes_;
};

}  // namespace

View lower_sample(Compiler& compiler, const Group& group) {
  Operands operands;
  const SampleKernel kernel(compiler, *group.head, operands);
  compiler.add_kernel("sample", operands.places(), kernel);
  return kernel.result();
}

}  // namespace stepdown::cpu
