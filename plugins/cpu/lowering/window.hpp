// The geometry of convolutions and poolings.
#pragma once

#include <stepdown/plugin/graph.hpp>

#include "plugins/cpu/kernels/kernels.hpp"

namespace stepdown::cpu {

// A sliding window. Each list has a number for each spatial axis.
struct Window {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads_before;
  Shape pads_after;

  // Of any op that has one.
  static Window of(const plugin::Node& node);
  // With no stride, dilation or padding.
  static Window plain(const Shape& kernel);

  // Makes one of its axes like an axis of another window.
  void set_axis(std::size_t axis, const Window& other, std::size_t others_axis);

  // For one or two axes. A line is an image of one row.
  [[nodiscard]] Window2d in_2d() const;
};

// The sizes of a tensor [batch, channels, one or two spatial axes].
struct Image {
  explicit Image(const Shape& shape)
      : batch(shape[0]),
        channels(shape[1]),
        height(shape.size() > 3 ? shape[2] : 1),
        width(shape.back()) {}

  // With the channels last.
  [[nodiscard]] Size row_floats() const { return width * channels; }
  [[nodiscard]] Size floats() const { return height * row_floats(); }  // Of one item of the batch.

  Size batch;
  Size channels;
  Size height;
  Size width;
};

// A list for [batch, channels, y, x], without y if the tensor is a line.
inline Shape for_rank(std::size_t rank, Shape four) {
  if (rank == 3) four.erase(four.begin() + 2);
  return four;
}

inline Shape spatial_sizes(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

}  // namespace stepdown::cpu
