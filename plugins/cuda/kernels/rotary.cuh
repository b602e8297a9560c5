// The rotary embedding. A thread has one channel of the result.
#pragma once

#include "plugins/cuda/kernels/numbers.cuh"

namespace stepdown::cuda {
namespace {

__device__ __forceinline__ void rotate(const Rotary& p) {
  for_each(p.count, [&](Index n) {
    Index row = n;
    const Index channel = p.depth.take(row);
    const Index start = p.x_rows(row);
    const auto x = load<float>(p.x, start + channel * p.x_stride);
    if (channel >= p.rotated) return store(p.y, n, x);

    const Index distance = p.interleaved ? 1 : p.rotated / 2;
    const bool is_second = p.interleaved ? channel % 2 == 1 : channel >= distance;
    const Index first = is_second ? channel - distance : channel;
    const auto partner =
        load<float>(p.x, start + (is_second ? first : first + distance) * p.x_stride);
    const Index pair = p.interleaved ? first / 2 : first;
    const Index angle = p.table_rows(row) + (p.has_angle_for_each_channel ? channel : pair);
    const float turned = partner * load<float>(p.sine, angle);
    store(p.y, n, x * load<float>(p.cosine, angle) + (is_second ? turned : -turned));
  });
}

}  // namespace
}  // namespace stepdown::cuda
