// Kernels that move elements.
#pragma once

#include "plugins/cuda/kernels/numbers.cuh"

namespace stepdown::cuda {
namespace {

template <class Bits>
__device__ __forceinline__ void transpose(const Transpose& p) {
  // One more column puts the elements of a column in different banks.
  __shared__ Bits tile[kTile][kTile + 1];
  const int lane = static_cast<int>(threadIdx.x) % kTile;
  const int first_row = static_cast<int>(threadIdx.x) / kTile;
  for (Index block = blockIdx.x; block < p.tiles; block += gridDim.x) {
    Index rest = block;
    const Index read = p.read_tiles.take(rest) * kTile;
    const Index written = p.written_tiles.take(rest) * kTile;
    const Bits* from = static_cast<const Bits*>(p.from) + p.from_rest(rest);
    Bits* to = static_cast<Bits*>(p.to) + p.to_rest(rest);
    for (int row = first_row; row < kTile; row += kThreads / kTile) {
      if (read + lane < p.read_size && written + row < p.written_size) {
        tile[row][lane] = from[(written + row) * p.from_stride + read + lane];
      }
    }
    __syncthreads();
    for (int row = first_row; row < kTile; row += kThreads / kTile) {
      if (written + lane < p.written_size && read + row < p.read_size) {
        to[(read + row) * p.to_stride + written + lane] = tile[lane][row];
      }
    }
    __syncthreads();
  }
}

template <class Bits>
__device__ __forceinline__ void gather(const Gather& p) {
  for_each(p.count, [&](Index n) {
    Index outer = n;
    const Index inner = p.inner.take(outer);
    const Index index = load<Index>(p.indices, p.index_count.take(outer));
    Bits element = 0;
    if (index >= -p.size && index < p.size) {
      const Index row = outer * p.size + (index < 0 ? index + p.size : index);
      element = static_cast<const Bits*>(p.from)[row * p.inner.value + inner];
    } else if (inner == 0 && p.fault->size == 0) {
      // Threads that race here differ only in the index, and any of theirs is a true answer.
      *p.fault = {p.node, index, p.size};
    }
    static_cast<Bits*>(p.to)[n] = element;
  });
}

__device__ __forceinline__ void add_atomically(float* to, float x) { atomicAdd(to, x); }

// Cards before compute capability 6.0 have no atomicAdd for these.
__device__ __forceinline__ void add_atomically(double* to, double x) {
  auto* bits = reinterpret_cast<unsigned long long*>(to);
  for (unsigned long long expected = 1, seen = 0; seen != expected;) {
    expected = seen;
    seen = atomicCAS(bits, expected,
                     static_cast<unsigned long long>(__double_as_longlong(
                         __longlong_as_double(static_cast<long long>(expected)) + x)));
  }
}

template <class T>
__device__ __forceinline__ void scatter(const Gather& p) {
  for_each(p.count, [&](Index n) {
    Index outer = n;
    const Index inner = p.inner.take(outer);
    const Index index = load<Index>(p.indices, p.index_count.take(outer));
    if (index < -p.size || index >= p.size) return;
    const Index row = outer * p.size + (index < 0 ? index + p.size : index);
    add_atomically(static_cast<T*>(p.to) + row * p.inner.value + inner,
                   static_cast<const T*>(p.from)[n]);
  });
}

}  // namespace
}  // namespace stepdown::cuda
