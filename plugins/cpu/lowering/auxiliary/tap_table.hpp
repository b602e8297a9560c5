// Building the lists of taps that the kernels of interpolation read.
#pragma once

#include <vector>

#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"

namespace stepdown::cpu {

class TapTable {
 public:
  // A full table is worth a pass over all the channels, and still fits the cache beside them.
  [[nodiscard]] bool is_full() const { return taps_ + points() >= kFullTaps; }
  [[nodiscard]] Size points() const { return std::ssize(ends_); }
  [[nodiscard]] TapLists lists() const {
    return {points(), ends_.data(), pixels_.data(), weights_.data()};
  }

  // For each point, call these three in turn. `add` may come up to `max_taps` times.
  void start_point(Size max_taps) {
    if (taps_ + max_taps <= std::ssize(pixels_)) return;
    pixels_.resize(2 * (taps_ + max_taps));
    weights_.resize(pixels_.size());
  }
  void add(Size pixel, double weight) {
    pixels_[taps_] = pixel;
    weights_[taps_] = static_cast<float>(weight);
    ++taps_;
  }
  void end_point() { ends_.push_back(taps_); }

  void clear() {
    taps_ = 0;
    ends_.clear();
  }

 private:
  static constexpr Size kFullTaps = 8192;

  Size taps_ = 0;
  std::vector<Size> ends_;
  std::vector<Size> pixels_;  // These two have room to spare.
  std::vector<float> weights_;
};

}  // namespace stepdown::cpu
