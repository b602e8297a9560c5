// Reading images between their pixels.

#include <stepdown/plugin/failure.hpp>

#include "common/axes.hpp"
#include "common/interpolation.hpp"
#include "core/reference/kernel.hpp"

namespace stepdown::core::reference {
namespace {

using plugin::Tap;
using Size = std::int64_t;

// Spreads taps over one more axis. A pixel is then an offset into all the axes so far.
std::vector<Tap> spread(const std::vector<Tap>& taps, const plugin::AxisTaps& more, Size size) {
  std::vector<Tap> wider;
  for (const Tap& tap : taps) {
    for (const Tap& next : more)
      wider.push_back({tap.pixel * size + next.pixel, tap.weight * next.weight});
  }
  return wider;
}

// One bin of a box, in the plane of x that starts at `plane`.
double pool_bin(const Call& call, Size plane, const std::vector<plugin::AxisTaps>& rows,
                const std::vector<plugin::AxisTaps>& columns) {
  if (rows.empty() || columns.empty()) return 0;
  const Reader<double> x(call.inputs[0]);
  const Size width = call.inputs[0].shape()[3];
  double sum = 0;
  double largest = -HUGE_VAL;
  for (const plugin::AxisTaps& row : rows) {
    for (const plugin::AxisTaps& column : columns) {
      if (row.empty() || column.empty()) largest = combine(STEPDOWN_OP_MAX, largest, 0.0);
      for (const Tap& down : row) {
        for (const Tap& across : column) {
          const double pixel = x[plane + down.pixel * width + across.pixel];
          sum += down.weight * across.weight * pixel;
          largest = combine(STEPDOWN_OP_MAX, largest, down.weight * across.weight * pixel);
        }
      }
    }
  }
  if (call.attributes.integer(STEPDOWN_ATTR_LARGEST) != 0) return largest;
  return sum / static_cast<double>(rows.size() * columns.size());
}

std::vector<plugin::AxisTaps> samples_of(const plugin::BoxAxis& axis, Size bin) {
  std::vector<plugin::AxisTaps> samples;
  samples.reserve(axis.samples());
  for (Size i = 0; i < axis.samples(); ++i) samples.push_back(axis.taps_of(bin, i));
  return samples;
}

}  // namespace

void resample(const Call& call) {
  const AxisSplit from(call.inputs[0].shape(), call.attributes.axis());
  const Size taps = call.inputs[1].shape()[0];
  const Size count = call.inputs[1].shape()[1];
  const Reader<double> x(call.inputs[0]);
  const Reader<Size> pixels(call.inputs[1]);
  const Reader<double> weights(call.inputs[2]);
  const Writer<double> y(call);
  std::vector<double> sums(static_cast<std::size_t>(from.inner));
  for (Size row = 0; row < from.outer * count; ++row) {
    std::ranges::fill(sums, 0);
    for (Size tap = row % count; tap < taps * count; tap += count) {
      const Size pixel = pixels[tap];
      if (pixel < -from.size || pixel >= from.size)
        throw plugin::index_out_of_range(pixel, from.size, call.node);
      const Size source = row / count * from.size + (pixel < 0 ? pixel + from.size : pixel);
      const double weight = weights[tap];
      for (Size i = 0; i < from.inner; ++i) sums[i] += weight * x[source * from.inner + i];
    }
    for (Size i = 0; i < from.inner; ++i) y.set(row * from.inner + i, sums[i]);
  }
}

void sample(const Call& call) {
  const Shape& shape = call.inputs[0].shape();
  const AxisSplit image(shape, 1);
  const Size count = call.type.shape[2];
  const Reader<double> x(call.inputs[0]);
  const Writer<double> y(call);
  for (Size point = 0; point < image.outer * count; ++point) {
    std::vector<Tap> taps{{0, 1}};
    bool is_nowhere = false;
    for (std::size_t axis = 2; axis < shape.size(); ++axis) {
      const double coordinate = Reader<double>(call.inputs[axis - 1])[point];
      const plugin::SampledAxis sampled(shape[axis], call.attributes.integer(STEPDOWN_ATTR_TAPS),
                                        call.attributes.integer(STEPDOWN_ATTR_OUTSIDE));
      is_nowhere = is_nowhere || std::isnan(coordinate);
      taps = spread(taps, sampled.taps_at(coordinate), shape[axis]);
    }
    for (Size channel = 0; channel < image.size; ++channel) {
      const Size plane = point / count * image.size + channel;
      double sum = is_nowhere ? NAN : 0;
      for (const Tap& tap : taps) sum += tap.weight * x[plane * image.inner + tap.pixel];
      y.set(plane * count + point % count, sum);
    }
  }
}

void roi_align(const Call& call) {
  const Shape& in = call.inputs[0].shape();
  const Shape& out = call.type.shape;
  const Size samples = call.attributes.integer(STEPDOWN_ATTR_SAMPLES);
  const Reader<double> boxes(call.inputs[1]);
  const Reader<Size> images(call.inputs[2]);
  const Writer<double> y(call);
  const Size bins = out[2] * out[3];
  for (Size box = 0; box < out[0]; ++box) {
    const Size image = images[box];
    if (image < 0 || image >= in[0]) throw plugin::image_out_of_range(image, in[0], call.node);
    const plugin::BoxAxis across(boxes[4 * box], boxes[4 * box + 2], out[3], samples, in[3]);
    const plugin::BoxAxis down(boxes[4 * box + 1], boxes[4 * box + 3], out[2], samples, in[2]);
    for (Size bin = 0; bin < bins; ++bin) {
      const std::vector<plugin::AxisTaps> rows = samples_of(down, bin / out[3]);
      const std::vector<plugin::AxisTaps> columns = samples_of(across, bin % out[3]);
      for (Size channel = 0; channel < in[1]; ++channel) {
        const Size plane = (image * in[1] + channel) * in[2] * in[3];
        y.set((box * in[1] + channel) * bins + bin, pool_bin(call, plane, rows, columns));
      }
    }
  }
}

}  // namespace stepdown::core::reference
