// The noise of STEPDOWN_OP_RANDOM.
#pragma once

#include <bit>
#include <cstdint>

namespace stepdown::plugin {

inline constexpr std::uint64_t kSquaresKey = 0xc8e4'fd15'4ce3'2f6d;

// Strictly between 0 and 1.
inline float squares_noise(std::uint64_t counter) {
  const std::uint64_t y = counter * kSquaresKey;
  const std::uint64_t z = y + kSquaresKey;
  std::uint64_t x = std::rotl(y * y + y, 32);
  x = std::rotl(x * x + z, 32);
  x = std::rotl(x * x + y, 32);
  const auto top_bits = static_cast<std::int32_t>((x * x + z) >> 41);
  return (static_cast<float>(top_bits) + 0.5F) * 0x1p-23F;
}

}  // namespace stepdown::plugin
