// The chains that follow most layers, with nothing left to interpret. A thread has one vector, and
// the grid covers them all.
#pragma once

#include "plugins/cuda/kernels/elementwise_vectors.cuh"

namespace stepdown::cuda {
namespace {

template <class Stored, bool kMayBeGated, class Activation>
__device__ __forceinline__ void fixed_form(const FixedForm& p, Activation activation) {
  const int vector = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (vector >= p.vectors) return;
  const int first = vector * kVectorLength<Stored>;
  int row = first;
  const int column = p.columns.take(row);
  const auto load = [&](const FixedForm::Rows& from) {
    return Lanes<Stored>::load(static_cast<const Stored*>(from.data) +
                               (row * from.stride + column));
  };

  Lanes<Stored> lanes = load(p.x);
  if (p.has_channel_bias) {
    int image = row;
    const int channel = p.channels.take(image);
    const Stored bias = static_cast<const Stored*>(p.bias.data)[channel];
    lanes += Lanes<Stored>::filled_with(convert<float>(bias));
  } else if (p.bias.data != nullptr) {
    lanes += load(p.bias);
  }
  if (p.residual.data != nullptr) lanes += load(p.residual);
  lanes.each([&](int i) { lanes.x[i] = activation(lanes.x[i]); });
  if (kMayBeGated && p.gate.data != nullptr) {
    const Lanes<Stored> gate = load(p.gate);
    lanes.each([&](int i) { lanes.x[i] *= gate.x[i]; });
  }
  lanes.store(static_cast<Stored*>(p.y) + first);
}

template <class Stored>
__device__ __forceinline__ void sum_alone(const FixedForm& p) {
  fixed_form<Stored, false>(p, [](float x) { return x; });
}

template <class Stored>
__device__ __forceinline__ void sum_then_clip(const FixedForm& p) {
  fixed_form<Stored, false>(p, [&](float x) { return clip(x, p.least, p.most); });
}

template <class Stored>
__device__ __forceinline__ void sum_then_gelu(const FixedForm& p) {
  fixed_form<Stored, true>(p, [](float x) { return gelu<Stored>(x); });
}

template <class Stored>
__device__ __forceinline__ void sum_then_swish(const FixedForm& p) {
  fixed_form<Stored, true>(p, [](float x) { return x * sigmoid(x); });
}

}  // namespace
}  // namespace stepdown::cuda
