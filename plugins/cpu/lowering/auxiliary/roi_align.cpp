// RoiAlign. The samples of a bin lie on a grid, so a pixel's weight is that of its row times that
// of its column. Neighbouring samples share pixels, and each of those is read only once.

#include "common/interpolation.hpp"
#include "plugins/cpu/lowering/auxiliary/images.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::cpu {
namespace {

using plugin::Tap;

// The rows, or the columns, that each bin of a box reads.
class BinTaps {
 public:
  void find(const plugin::BoxAxis& axis, Size bins, bool takes_largest) {
    taps_.clear();
    starts_.assign(1, 0);
    for (Size bin = 0; bin < bins; ++bin) {
      collect(axis, bin);
      if (takes_largest) {
        add_extreme_weights();
      } else {
        add_mean_weights(axis.samples());
      }
      starts_.push_back(taps_.size());
    }
  }

  [[nodiscard]] std::span<const Tap> of(Size bin) const {
    return std::span(taps_).subspan(starts_[bin], starts_[bin + 1] - starts_[bin]);
  }

 private:
  // Of all the samples that read one pixel.
  struct Weights {
    Size pixel;
    double sum;
    double least;
    double largest;
  };

  void collect(const plugin::BoxAxis& axis, Size bin) {
    pixels_.clear();
    has_sample_outside_ = false;
    for (Size sample = 0; sample < axis.samples(); ++sample) {
      const plugin::AxisTaps taps = axis.taps_of(bin, sample);
      has_sample_outside_ = has_sample_outside_ || taps.empty();
      for (const Tap& tap : taps) note(tap);
    }
  }

  // The samples move one way, so a pixel that was seen before is among the last few.
  void note(const Tap& tap) {
    constexpr Size kRecent = 3;
    const auto recent = pixels_.end() - std::min(std::ssize(pixels_), kRecent);
    const auto known = std::ranges::find(recent, pixels_.end(), tap.pixel, &Weights::pixel);
    if (known == pixels_.end())
      return pixels_.push_back({tap.pixel, tap.weight, tap.weight, tap.weight});
    known->sum += tap.weight;
    known->least = std::min(known->least, tap.weight);
    known->largest = std::max(known->largest, tap.weight);
  }

  void add_mean_weights(Size samples) {
    for (const Weights& each : pixels_)
      taps_.push_back({each.pixel, each.sum / static_cast<double>(samples)});
  }

  // A positive pixel's largest term has its largest weight, and a negative one's has its least. A
  // sample outside the image is a term of 0.
  void add_extreme_weights() {
    for (const Weights& each : pixels_) {
      const double least = has_sample_outside_ ? 0 : each.least;
      taps_.push_back({each.pixel, each.largest});
      if (least != each.largest) taps_.push_back({each.pixel, least});
    }
  }

  std::vector<Tap> taps_;
  std::vector<std::size_t> starts_;  // Of each bin's taps, and then their end.
  std::vector<Weights> pixels_;      // These two are of one bin.
  bool has_sample_outside_ = false;
};

class RoiAlignKernel {
 public:
  RoiAlignKernel(Compiler& compiler, const plugin::Node& node, Operands& operands)
      : images_(compiler, node, kUsualTapsPerBin, operands),
        in_(node.inputs[0].shape),
        out_(node.output.shape),
        samples_(node.attributes.integer(STEPDOWN_ATTR_SAMPLES)),
        takes_largest_(node.attributes.integer(STEPDOWN_ATTR_LARGEST) != 0),
        node_(node.id()),
        boxes_(operands.add(compiler.row_major(node.inputs[1]).place)),
        image_indices_(operands.add<const Size>(int64_indices(compiler, node.inputs[2]))) {}

  [[nodiscard]] const View& result() const { return images_.result(); }

  void operator()(Addresses at) const {
    parallel_for(out_.batch, out_.floats() * kUsualTapsPerBin, [&](Size begin, Size end) {
      Workspace workspace;
      for (Size box = begin; box < end; ++box) pool_box(at, box, workspace);
    });
  }

 private:
  // Of a bin that is two or three pixels wide.
  static constexpr Size kUsualTapsPerBin = 12;

  struct Workspace {
    BinTaps rows;
    BinTaps columns;
    TapTable table;
  };

  void pool_box(Addresses at, Size box, Workspace& workspace) const {
    const Size image = *image_indices_(at, box);
    if (image < 0 || image >= in_.batch) throw plugin::image_out_of_range(image, in_.batch, node_);
    const float* sides = boxes_(at, 4 * box);
    const plugin::BoxAxis across(sides[0], sides[2], out_.width, samples_, in_.width);
    const plugin::BoxAxis down(sides[1], sides[3], out_.height, samples_, in_.height);
    workspace.columns.find(across, out_.width, takes_largest_);
    workspace.rows.find(down, out_.height, takes_largest_);

    TapTable& table = workspace.table;
    const Size bins = out_.height * out_.width;
    for (Size first = 0; first < bins; first += table.points()) {
      table.clear();
      for (Size bin = first; bin < bins && !table.is_full(); ++bin)
        add_bin(workspace.rows.of(bin / out_.width), workspace.columns.of(bin % out_.width), table);
      images_.interpolate(at, table, image, box, first, takes_largest_);
    }
  }

  void add_bin(std::span<const Tap> rows, std::span<const Tap> columns, TapTable& table) const {
    table.start_point(std::ssize(rows) * std::ssize(columns));
    for (const Tap& row : rows) {
      for (const Tap& column : columns)
        table.add(row.pixel * in_.width + column.pixel, row.weight * column.weight);
    }
    table.end_point();
  }

  InterpolatedImages images_;
  Image in_;
  Image out_;
  Size samples_;
  bool takes_largest_;
  std::uint64_t node_;
  Operand<> boxes_;
  Operand<const Size> image_indices_;
};

}  // namespace

View lower_roi_align(Compiler& compiler, const Group& group) {
  Operands operands;
  const RoiAlignKernel kernel(compiler, *group.head, operands);
  compiler.add_kernel("roi align", operands.places(), kernel);
  return kernel.result();
}

}  // namespace stepdown::cpu
