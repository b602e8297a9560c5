// Resizing one axis, by tables of pixels and weights.
#pragma once

#include "plugins/cuda/kernels/indices.cuh"
#include "plugins/cuda/kernels/vectors.cuh"

namespace stepdown::cuda {
namespace {

// The nth kLength elements of y. `inner` counts in as many.
template <int kLength, class Stored>
__device__ __forceinline__ void resample_elements(const Resample& p, const Stored* x, int n) {
  int outer = n;
  const int inner = p.inner.take(outer);
  const int column = p.length.take(outer);
  const auto* weights = static_cast<const Stored*>(p.weights);
  auto sum = Floats<kLength>::filled_with(0);
  STEPDOWN_ROLLED
  for (int tap = 0; tap < p.taps; ++tap) {
    const int entry = tap * static_cast<int>(p.length.value) + column;
    const int pixel = checked_place(p.check, p.pixels[entry]);
    if (pixel < 0) break;
    const int row = outer * static_cast<int>(p.check.size) + pixel;
    const int at = row * static_cast<int>(p.inner.value) + inner;
    const auto values = Floats<kLength>::load(x + at * kLength);
    const auto weight = convert<float>(weights[entry]);
    sum.each([&](int i) { sum.x[i] += weight * values.x[i]; });
  }
  sum.store(static_cast<Stored*>(p.y) + n * kLength);
}

__device__ __forceinline__ void resample(const Resample& p) {
  for_each(p.count, [&](Index work) {
    const auto n = static_cast<int>(work);
    with_own_type<float>(p.x, [&](const auto* x) {
      if (p.in_vectors) return resample_elements<Resample::kElementsPerVector>(p, x, n);
      resample_elements<1>(p, x, n);
    });
  });
}

}  // namespace
}  // namespace stepdown::cuda
