// A matrix that is quantised in blocks, as the block ops of stepdown/ops.h take it.
#pragma once

#include <stepdown/plugin/graph.hpp>

namespace stepdown::plugin {

struct BlockFormat {
  enum Position : std::size_t { kPacked = 1, kScales, kZeros };  // Among an op's inputs.

  std::int64_t bits;
  std::int64_t rows;
  std::int64_t blocks;  // In a row.
  std::int64_t block;   // The numbers in one.

  static BlockFormat of(const Shape& packed, const Attributes& attributes) {
    const std::int64_t bits = attributes.integer(STEPDOWN_ATTR_BITS);
    return {bits, packed[0], packed[1], packed[2] * 8 / bits};
  }

  [[nodiscard]] std::int64_t padded_length() const { return blocks * block; }
  [[nodiscard]] std::int64_t row_bytes() const { return padded_length() * bits / 8; }
  [[nodiscard]] int default_zero() const { return 1 << (bits - 1); }

  [[nodiscard]] int number(const std::uint8_t* packed, std::int64_t row, std::int64_t i) const {
    const std::int64_t bit = i * bits;
    return packed[row * row_bytes() + bit / 8] >> bit % 8 & ((1 << bits) - 1);
  }
};

}  // namespace stepdown::plugin
