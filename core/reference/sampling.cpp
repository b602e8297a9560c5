// Reading images between their pixels.

#include <stepdown/plugin/failure.hpp>

#include "common/axes.hpp"
#include "core/graph/algebra.hpp"
#include "core/reference/kernel.hpp"

namespace stepdown::core::reference {
namespace {

using Size = std::int64_t;

struct Tap {
  Size offset;
  double weight;
};

class Sampler {
 public:
  explicit Sampler(const Shape& mode)
      : taps_(mode[0]), outside_(static_cast<Outside>(mode[1])), margin_(mode[2] != 0 ? 0 : 0.5) {}

  // Spreads `taps` over one more axis.
  [[nodiscard]] std::vector<Tap> spread(const std::vector<Tap>& taps, double point,
                                        Size size) const {
    const auto last = static_cast<double>(size - 1);
    if (taps_ < 4) point = inside(point, last);
    const double first =
        taps_ == 1 ? std::nearbyint(point) : std::floor(point) - (taps_ == 4 ? 1 : 0);
    std::vector<Tap> wider;
    for (Size i = 0; i < taps_; ++i) {
      const double pixel = first + static_cast<double>(i);
      const double at = inside(pixel, last);
      if (!(at >= 0 && at <= last)) continue;
      const double weight = taps_ == 4 ? cubic_weight(pixel - point, -0.75)
                                       : (taps_ == 2 ? 1 - std::fabs(pixel - point) : 1);
      for (const Tap& tap : taps)
        wider.push_back({tap.offset * size + static_cast<Size>(at), tap.weight * weight});
    }
    return wider;
  }

 private:
  [[nodiscard]] double inside(double point, double last) const {
    if (outside_ == Outside::kZeros) return point;
    const double span = last + 2 * margin_;
    if (outside_ == Outside::kReflection && span > 0) {
      const double turn = std::fmod(std::fabs(point + margin_), 2 * span);
      point = std::min(turn, 2 * span - turn) - margin_;
    }
    return std::clamp(point, 0.0, last);
  }

  Size taps_;
  Outside outside_;
  double margin_;  // From the centre of the last pixel to the mirror.
};

// For each sample along one side of a bin, its two pixels. One far outside has no weight.
std::vector<std::array<Tap, 2>> samples_of(double start, double length, Size count, Size size) {
  std::vector<std::array<Tap, 2>> samples;
  for (Size i = 0; i < count; ++i) {
    const double point =
        start + (static_cast<double>(i) + 0.5) * length / static_cast<double>(count);
    samples.push_back({});
    if (!(point >= -1 && point <= static_cast<double>(size))) continue;
    const double at = std::clamp(point, 0.0, static_cast<double>(size - 1));
    const auto low = static_cast<Size>(at);
    samples.back() = {Tap{low, 1 - (at - std::floor(at))},
                      Tap{std::min(low + 1, size - 1), at - std::floor(at)}};
  }
  return samples;
}

}  // namespace

void sample(const Call& call) {
  const Shape& shape = call.inputs[0].shape();
  const AxisSplit image(shape, 1);
  const Size axes = std::ssize(shape) - 2;
  const Size count = call.type.shape[2];
  const Sampler sampler(call.attributes.list(kMode));
  const Reader<double> x(call.inputs[0]);
  const Reader<double> points(call.inputs[1]);
  const Writer<double> y(call);
  for (Size point = 0; point < image.outer * count; ++point) {
    std::vector<Tap> taps{{0, 1}};
    bool is_nowhere = false;
    for (Size axis = 0; axis < axes; ++axis) {
      const double coordinate = points[point * axes + axis];
      is_nowhere = is_nowhere || std::isnan(coordinate);
      taps = sampler.spread(taps, coordinate, shape[axis + 2]);
    }
    for (Size channel = 0; channel < image.size; ++channel) {
      const Size plane = point / count * image.size + channel;
      double sum = is_nowhere ? NAN : 0;
      for (const Tap& tap : taps) sum += tap.weight * x[plane * image.inner + tap.offset];
      y.set(plane * count + point % count, sum);
    }
  }
}

void roi_align(const Call& call) {
  const Shape& in = call.inputs[0].shape();
  const Shape& out = call.type.shape;
  const Shape& mode = call.attributes.list(kMode);
  const Reader<double> x(call.inputs[0]);
  const Reader<double> boxes(call.inputs[1]);
  const Writer<double> y(call);
  const Size bins = out[2] * out[3];
  for (Size i = 0; i < out[0] * bins; ++i) {
    const Size box = i / bins;
    const Size image = Reader<Size>(call.inputs[2])[box];
    if (image < 0 || image >= in[0]) throw plugin::index_out_of_range(image, in[0], call.node);
    const auto side = [&](std::size_t axis, Size bin) {
      const double start = boxes[4 * box + (axis == 2 ? 1 : 0)];
      const double length =
          (boxes[4 * box + (axis == 2 ? 3 : 2)] - start) / static_cast<double>(out[axis]);
      const Size fitting = std::min(plugin::convert<Size>(std::ceil(length)), 4 * in[axis]);
      return samples_of(start + static_cast<double>(bin) * length, length,
                        mode[0] > 0 ? mode[0] : fitting, in[axis]);
    };
    const auto rows = side(2, i % bins / out[3]);
    const auto columns = side(3, i % out[3]);
    const auto count = static_cast<double>(rows.size() * columns.size());
    for (Size channel = 0; channel < in[1]; ++channel) {
      const Size plane = (image * in[1] + channel) * in[2] * in[3];
      double sum = 0;
      double largest = -HUGE_VAL;
      for (const auto& row : rows) {
        for (const auto& column : columns) {
          for (std::size_t corner = 0; corner < 4; ++corner) {
            const Tap& down = row[corner / 2];
            const Tap& across = column[corner % 2];
            const double term =
                down.weight * across.weight * x[plane + down.offset * in[3] + across.offset];
            sum += term;
            largest = combine(STEPDOWN_OP_MAX, largest, term);
          }
        }
      }
      y.set((box * in[1] + channel) * bins + i % bins,
            count == 0 ? 0 : (mode[1] != 0 ? largest : sum / count));
    }
  }
}

}  // namespace stepdown::core::reference
