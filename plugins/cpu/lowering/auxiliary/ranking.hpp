// Sorting numbers by integers that have the same order, which compare faster and need no care for
// NaN.
#pragma once

#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "plugins/cpu/kernels/sizes.hpp"

namespace stepdown::cpu {

// An unsigned integer of the number's size. NaN is above all, and the two zeros are equal.
template <class T>
auto order_key(T number) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    constexpr int kSignBit = std::numeric_limits<Bits>::digits - 1;
    const auto bits = std::bit_cast<Bits>(number + T{0});
    const Bits flipped = (Bits{0} - (bits >> kSignBit)) | (Bits{1} << kSignBit);
    return std::isnan(number) ? ~Bits{0} : bits ^ flipped;
  } else {
    using Bits = std::make_unsigned_t<T>;
    return static_cast<Bits>(static_cast<Bits>(number) - std::numeric_limits<T>::min());
  }
}

// A key and a position. Those of equal keys are ordered by their positions.
template <class Key>
struct Ranked {
  Ranked() = default;
  Ranked(Key key, Size position) : key_(key), position_(position) {}

  [[nodiscard]] Size position() const { return position_; }
  bool operator<(const Ranked& other) const {
    return key_ != other.key_ ? key_ < other.key_ : position_ < other.position_;
  }

 private:
  Key key_;
  Size position_;
};

// Both in one word. The position must fit 32 bits.
template <>
struct Ranked<std::uint32_t> {
  Ranked() = default;
  Ranked(std::uint32_t key, Size position) : word_(std::uint64_t{key} << 32 | position) {}

  [[nodiscard]] Size position() const { return static_cast<std::uint32_t>(word_); }
  bool operator<(const Ranked& other) const { return word_ < other.word_; }

 private:
  std::uint64_t word_;
};

}  // namespace stepdown::cpu
