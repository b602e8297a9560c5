// The plugins' own kernel source, with CUDA's keywords given a meaning for the host's compiler.

#include "tests/gpusim/driver/kernels.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <utility>

#include "tests/gpusim/description.hpp"
#include "tests/gpusim/driver/tensor_cores.hpp"

#undef __device__
#undef __global__
#undef __shared__
#undef __forceinline__
#undef __noinline__
#undef __launch_bounds__
#define __device__
#define __global__
#define __shared__ static
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define __syncthreads gpusim::wait_for_block
#define threadIdx gpusim::thread_index
#define blockIdx gpusim::block_index
#define gridDim gpusim::grid_size

namespace {

unsigned own_lane() { return threadIdx.x % 32; }

template <class T>
T __shfl_sync(unsigned mask, T value, int source) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = gpusim::exchange_in_warp(mask, bits, static_cast<unsigned>(source) % 32);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return __shfl_sync(mask, value, static_cast<int>(own_lane()) ^ lanes);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta) {
  return __shfl_sync(mask, value,
                     static_cast<int>(own_lane() < delta ? own_lane() : own_lane() - delta));
}

int __popc(unsigned bits) { return std::popcount(bits); }

// A product that is never fused with a sum.
template <class T>
T rounded_product(T a, T b) {
  const volatile T product = a * b;
  return product;
}

void sine_and_cosine_of_half_turns(float half_turns, float* sine, float* cosine) {
  *sine = static_cast<float>(std::sin(std::numbers::pi * half_turns));
  *cosine = static_cast<float>(std::cos(std::numbers::pi * half_turns));
}

// Only one thread runs at a time.
float atomicAdd(float* to, float x) { return std::exchange(*to, *to + x); }

unsigned long long atomicCAS(unsigned long long* to, unsigned long long expected,
                             unsigned long long x) {
  return std::exchange(*to, *to == expected ? x : *to);
}

// CUDA's pow may be 2 ulp off. This one is always a little short, but for the cases that IEEE 754
// fixes.
template <class T>
T inexact_pow(T x, T y) {
  const T power = std::pow(x, y);
  return y == 0 || std::fabs(x) == 1 || !std::isnormal(power) ? power : std::nextafter(power, T{0});
}

// A GPU faults on an access that doesn't start on a multiple of its size.
void* checked_alignment(const void* address, std::size_t bytes) {
  if (std::bit_cast<std::uintptr_t>(address) % bytes != 0) gpusim::violation("misaligned address");
  return const_cast<void*>(address);
}

unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) {
    const auto byte = static_cast<unsigned>(bytes >> 8 * (selector >> 4 * i & 7)) & 0xff;
    picked |= byte << 8 * i;
  }
  return picked;
}

constexpr bool kHasTensorCores = true;
using gpusim::mma_bfloat16;
using gpusim::mma_float16;
using gpusim::mma_tf32;

#define pow inexact_pow
#define __builtin_assume_aligned checked_alignment
#define __fmul_rn rounded_product<float>
#define __dmul_rn rounded_product<double>
#define sincospif sine_and_cosine_of_half_turns
#define __float_as_uint std::bit_cast<unsigned>
#define __uint_as_float std::bit_cast<float>
#define __double_as_longlong std::bit_cast<long long>
#define __longlong_as_double std::bit_cast<double>

}  // namespace

#include "plugins/cuda/kernels/kernels.cu"  // NOLINT(bugprone-suspicious-include)

CUfunction gpusim::kernel_named(std::string_view name) {
  using namespace stepdown::cuda;
#define GPUSIM_KERNEL(function, Parameters, body) \
  {#function, sizeof(Parameters), kThreads,       \
   [](const void* p) { function(*static_cast<const Parameters*>(p)); }},
  static CUfunc_st kernels[] = {STEPDOWN_KERNELS(GPUSIM_KERNEL)};
  for (CUfunc_st& kernel : kernels) {
    if (kernel.name == name) return &kernel;
  }
  return nullptr;
}
