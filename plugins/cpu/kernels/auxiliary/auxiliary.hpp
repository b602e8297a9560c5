// The vector kernels of the ops around a network's layers, such as resizing images and choosing
// boxes. Each call is one thread's piece of work, and every CPU has them in some form.
#pragma once

#include "common/boxes.hpp"
#include "plugins/cpu/kernels/kernels.hpp"

namespace stepdown::cpu {

// Each point is a weighted sum of some pixels, its taps, which are the same for all channels.
struct TapLists {
  Size points;
  const Size* ends;  // A point's taps follow those of the one before it, and end here.
  const Size* pixels;
  const float* weights;
};

// A point without taps gives 0.
struct Interpolation {
  TapLists taps;
  Size channels;
  const float* x;
  float* y;
  // Between two planes. Pixels whose channels are last are dense, and need neither.
  Size x_stride = 0;
  Size y_stride = 0;
  bool takes_largest = false;  // Of the terms, in place of their sum.
};

// Each field of plugin::Box as an array, so that a vector holds several boxes.
struct BoxList {
  float* tops;
  float* lefts;
  float* bottoms;
  float* rights;
  float* areas;
  Size count = 0;
};

struct AuxiliaryKernels {
  void (*interpolate_channels_last)(const Interpolation& interpolation);
  void (*interpolate_planes)(const Interpolation& interpolation);
  // Whether its intersection over union with any of the others is above both the limit and 0.
  bool (*overlaps_any)(const plugin::Box<float>& box, const BoxList& others, float limit);
  void (*atan)(const float* x, float* y, Size count);
};

// For the same instruction set as `layers`, which may be null.
const AuxiliaryKernels& auxiliary_kernels(const VectorKernels* layers);

}  // namespace stepdown::cpu
