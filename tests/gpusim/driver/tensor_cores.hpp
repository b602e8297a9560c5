// The instructions that plugins/cuda/kernels/tensor_cores.cuh asks of a GPU, with the fragments of
// the PTX manual's mma.m16n8k16 and mma.m16n8k8.
#pragma once

#include <cuda_fp16.h>

#include <array>
#include <bit>
#include <cmath>

#include "tests/gpusim/driver/kernels.hpp"

namespace gpusim {

// `numbers_in` gives the numbers of a word. Each lane puts its own into the warp's matrices, which
// can be static, since one warp runs at a time.
template <std::size_t kPerWord, class NumbersIn>
void multiply_in_warp(float (&sum)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2],
                      NumbersIn numbers_in) {
  using Line = std::array<std::array<float, kPerWord>, 8>;
  static std::array<Line, 16> rows;
  static std::array<Line, 8> columns;
  const auto wait_for_warp = [] { exchange_in_warp(0xffffffff, 0, 0); };
  const unsigned group = thread_index.x % 32 / 4;
  const unsigned member = thread_index.x % 4;

  for (unsigned i = 0; i < 4; ++i) rows[group + i % 2 * 8][member + i / 2 * 4] = numbers_in(a[i]);
  for (unsigned i = 0; i < 2; ++i) columns[group][member + i * 4] = numbers_in(b[i]);
  wait_for_warp();
  for (unsigned i = 0; i < 4; ++i) {
    const Line& row = rows[group + i / 2 * 8];
    const Line& column = columns[2 * member + i % 2];
    double exact = sum[i];
    for (std::size_t word = 0; word < row.size(); ++word) {
      for (std::size_t k = 0; k < kPerWord; ++k) exact += double{row[word][k]} * column[word][k];
    }
    // Tensor cores round towards zero.
    sum[i] = static_cast<float>(exact);
    if (std::fabs(sum[i]) > std::fabs(exact)) sum[i] = std::nextafter(sum[i], 0.0F);
  }
  wait_for_warp();
}

inline void mma_float16(float (&sum)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  multiply_in_warp<2>(sum, a, b, [](std::uint32_t word) {
    const auto half = [](std::uint32_t bits) {
      return __half2float(__half_raw{static_cast<unsigned short>(bits)});
    };
    return std::array{half(word), half(word >> 16)};
  });
}

inline void mma_bfloat16(float (&sum)[4], const std::uint32_t (&a)[4],
                         const std::uint32_t (&b)[2]) {
  multiply_in_warp<2>(sum, a, b, [](std::uint32_t word) {
    return std::array{std::bit_cast<float>(word << 16), std::bit_cast<float>(word & 0xffff0000U)};
  });
}

inline void mma_tf32(float (&sum)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  multiply_in_warp<1>(sum, a, b, [](std::uint32_t word) {
    return std::array{std::bit_cast<float>(word & ~0x1fffU)};
  });
}

}  // namespace gpusim
