// Weights that are quantised in blocks, read as their file has them.
#pragma once

#include "plugins/cuda/kernels/rows.cuh"
#include "plugins/cuda/kernels/vectors.cuh"

namespace stepdown::cuda {
namespace {

// The numbers of one word, which all lie in one block.
template <class Stored>
class BlockWord {
 public:
  __device__ __forceinline__ BlockWord(const BlockMatrix& matrix, Index row, int word)
      : numbers_(matrix.packed[row * matrix.words + word]), bits_(matrix.bits) {
    const Index block = (row * matrix.words + word) >> matrix.words_per_block_log2;
    scale = convert<float>(static_cast<const Stored*>(matrix.scales)[block]);
    zero_ = matrix.zeros != nullptr
                ? convert<float>(static_cast<const Stored*>(matrix.zeros)[block])
                : static_cast<float>(1 << (bits_ - 1));
  }

  // Less its zero, and not yet scaled.
  __device__ __forceinline__ float operator[](int i) const {
    return static_cast<float>(numbers_ >> i * bits_ & ((1U << bits_) - 1)) - zero_;
  }

  float scale;

 private:
  std::uint32_t numbers_;
  int bits_;
  float zero_;
};

// A warp has one result, and its lanes take the words of a row of weights in turn.
template <class Stored>
__device__ __forceinline__ void multiply_blocks(const BlockProduct& p) {
  const int terms_per_word = 32 / p.matrix.bits;
  for_each(p.count * kWarp, [&](Index n) {
    const int lane = static_cast<int>(n % kWarp);
    Index column = n / kWarp;
    const Index row = p.rows.take(column);
    const Stored* x = static_cast<const Stored*>(p.x) + row * p.matrix.words * terms_per_word;
    float sum = 0;
#pragma unroll 2
    for (int word = lane; word < p.matrix.words; word += kWarp) {
      const BlockWord<Stored> weights(p.matrix, column, word);
      float unscaled = 0;
      STEPDOWN_ROLLED
      for (int first = 0; first < terms_per_word; first += 4) {
        const auto terms = Floats<4>::load(x + word * terms_per_word + first);
        terms.each([&](int i) { unscaled += terms.x[i] * weights[first + i]; });
      }
      sum += unscaled * weights.scale;
    }
    sum = across(kWarp, sum, [](float a, float b) { return a + b; });
    if (lane == 0) put(static_cast<Stored*>(p.y), row * p.columns + column, sum);
  });
}

template <class Stored>
__device__ __forceinline__ void dequantise_rows(const BlockRows& p) {
  const int terms_per_word = 32 / p.matrix.bits;
  for_each(p.count, [&](Index n) {
    Index pick = n;
    const auto term = static_cast<int>(p.length.take(pick));
    const Index row = p.indices.data != nullptr ? load<Index>(p.indices, pick) : p.first_row + pick;
    float value = 0;
    if (row >= -p.table_rows && row < p.table_rows) {
      const BlockWord<Stored> word(p.matrix, row < 0 ? row + p.table_rows : row,
                                   term / terms_per_word);
      value = word[term % terms_per_word] * word.scale;
    } else if (term == 0 && p.fault->size == 0) {
      *p.fault = {p.node, row, p.table_rows};  // Any racing thread's index is a true answer.
    }
    put(static_cast<Stored*>(p.y), n, value);
  });
}

}  // namespace
}  // namespace stepdown::cuda
