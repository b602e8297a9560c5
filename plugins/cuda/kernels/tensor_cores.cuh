// A warp's product of a tile of 16 rows and one of 8 columns, on the tensor cores of compute
// capability 8.0 and later. The PTX manual calls these mma.m16n8k16 and mma.m16n8k8.
//
// Operands are words of one float32 or two 16-bit floats, and the sum runs over 8 words.
// Lane 4g + t has:
//
//   of a        words t and t + 4 of rows g and g + 8, as [g][t], [g+8][t], [g][t+4], [g+8][t+4]
//   of b        words t and t + 4 of column g
//   of the sum  columns 2t and 2t + 1 of row g, and then those of row g + 8
#pragma once

#include "plugins/cuda/kernels/numbers.cuh"

namespace stepdown::cuda {
namespace {

using Word = std::uint32_t;

// Any other compiler is the simulator's, which has its own.
#ifdef __CUDACC__
#if __CUDA_ARCH__ >= 800
#define STEPDOWN_MMA(instruction)                                                    \
  asm(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
constexpr bool kHasTensorCores = true;
#else
#define STEPDOWN_MMA(instruction) __trap()
constexpr bool kHasTensorCores = false;
#endif

__device__ __forceinline__ void mma_float16(float (&sum)[4], const Word (&a)[4],
                                            const Word (&b)[2]) {
  STEPDOWN_MMA("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32");
}

__device__ __forceinline__ void mma_bfloat16(float (&sum)[4], const Word (&a)[4],
                                             const Word (&b)[2]) {
  STEPDOWN_MMA("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32");
}

// It ignores the last 13 bits of each operand.
__device__ __forceinline__ void mma_tf32(float (&sum)[4], const Word (&a)[4], const Word (&b)[2]) {
  STEPDOWN_MMA("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32");
}
#endif

// The first 11 significant bits of each number, and what is left.
template <int kCount>
struct SplitFloats {
  Word high[kCount];
  Word low[kCount];

  __device__ __forceinline__ explicit SplitFloats(const Word (&words)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      high[i] = words[i] & 0xffffe000U;
      low[i] = __float_as_uint(__uint_as_float(words[i]) - __uint_as_float(high[i]));
    }
  }
};

// sum += a x b. For float32 that is three products of the numbers' halves, which is good to about
// 2^-20 of each term, and gives NaN for an infinite operand. Tensor cores round towards zero, so
// the running sum is kept outside them, where it doesn't drift.
template <class Stored>
__device__ __forceinline__ void multiply_add(float (&sum)[4], const Word (&a)[4],
                                             const Word (&b)[2]) {
  if constexpr (std::is_same_v<Stored, __half>) {
    mma_float16(sum, a, b);
  } else if constexpr (std::is_same_v<Stored, __nv_bfloat16>) {
    mma_bfloat16(sum, a, b);
  } else {
    const SplitFloats<4> left(a);
    const SplitFloats<2> right(b);
    float product[4]{};
    mma_tf32(product, left.low, right.high);
    mma_tf32(product, left.high, right.low);
    mma_tf32(product, left.high, right.high);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] += product[i];
  }
}

}  // namespace
}  // namespace stepdown::cuda
