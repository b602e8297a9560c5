// im2col with the channels last. Neighbouring threads write neighbouring units, and read them too
// if the picture has its channels last.
#pragma once

#include "plugins/cuda/kernels/vectors.cuh"

namespace stepdown::cuda {
namespace {

using WholeVector = Vector<std::uint32_t, kVectorBytes / 4>;

// A unit is one element, or a vector of channels.
template <class Unit>
__device__ __forceinline__ void copy_patches(const Patches& p) {
  using Bits = Vector<Unit, 1>;
  const PlaneWindow& window = p.window;
  for_each(window.count, [&](Index n) {
    int rest = static_cast<int>(n);
    const int unit = window.channel_groups.take(rest);
    const int tap_column = p.kernel[1].take(rest);
    const int tap_row = p.kernel[0].take(rest);
    int image = p.first_row + rest;
    const int column = window.out[1].take(image);
    const int row = window.out[0].take(image);
    const int y = row * window.strides[0] - window.pads[0] + tap_row * window.dilations[0];
    const int x = column * window.strides[1] - window.pads[1] + tap_column * window.dilations[1];

    Bits bits{};
    if (y >= 0 && y < window.in[0] && x >= 0 && x < window.in[1]) {
      const int* strides = window.x_strides;
      const int offset = image * strides[0] + unit * strides[1] + y * strides[2] + x * strides[3];
      bits = Bits::load(static_cast<const Unit*>(window.x) + offset);
    }
    bits.store(static_cast<Unit*>(window.y) + n);
  });
}

}  // namespace
}  // namespace stepdown::cuda
