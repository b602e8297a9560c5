// Neighbouring elements that one instruction loads or stores.
#pragma once

#include "plugins/cuda/kernels/numbers.cuh"

namespace stepdown::cuda {
namespace {

template <class Stored>
constexpr int kVectorLength = kVectorBytes / sizeof(Stored);

template <class T, int kLength>
struct alignas(sizeof(T) * kLength) Vector {
  T x[kLength];

  // The address must be a multiple of the vector's size.
  static __device__ __forceinline__ Vector load(const void* from) {
    return *static_cast<const Vector*>(__builtin_assume_aligned(from, sizeof(Vector)));
  }

  __device__ __forceinline__ void store(void* to) const {
    *static_cast<Vector*>(__builtin_assume_aligned(to, sizeof(Vector))) = *this;
  }
};

// A vector in registers, as it is computed.
template <int kLength>
struct Floats {
  float x[kLength];

  static __device__ __forceinline__ Floats filled_with(float value) {
    Floats made;
    each([&](int i) { made.x[i] = value; });
    return made;
  }

  template <class Stored>
  static __device__ __forceinline__ Floats load(const Stored* from) {
    const auto stored = Vector<Stored, kLength>::load(from);
    Floats made;
    each([&](int i) { made.x[i] = convert<float>(stored.x[i]); });
    return made;
  }

  template <class Stored>
  __device__ __forceinline__ void store(Stored* to) const {
    Vector<Stored, kLength> stored;
    each([&](int i) { stored.x[i] = convert<Stored>(x[i]); });
    stored.store(to);
  }

  __device__ __forceinline__ void operator+=(const Floats& other) {
    each([&](int i) { x[i] += other.x[i]; });
  }

  template <class Body>
  static __device__ __forceinline__ void each(Body body) {
#pragma unroll
    for (int i = 0; i < kLength; ++i) body(i);
  }
};

}  // namespace
}  // namespace stepdown::cuda
