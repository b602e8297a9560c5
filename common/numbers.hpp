// The C++ type of each element type, and conversion between them as STEPDOWN_OP_CAST defines it.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <type_traits>

#include <stepdown/types.hpp>

namespace stepdown::plugin {

// A 16-bit float with this many bits of fraction.
template <int FractionBits>
struct SmallFloat {
  static constexpr int kBias = (1 << (14 - FractionBits)) - 1;
  static constexpr int kLeadingOne = 1 << FractionBits;
  static constexpr int kInfinity = 0x8000 - kLeadingOne;

  std::uint16_t bits;

  // Rounds once, to nearest even.
  static SmallFloat from(double value) {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    const auto with_sign = [sign](int magnitude) {
      return SmallFloat{static_cast<std::uint16_t>(sign | magnitude)};
    };
    if (std::isnan(value)) return with_sign(kInfinity | (kLeadingOne / 2));
    if (value == 0) return with_sign(0);
    const int exponent = std::max(std::ilogb(value), 1 - kBias);
    if (exponent > kBias) return with_sign(kInfinity);
    const double steps = std::nearbyint(std::ldexp(std::fabs(value), FractionBits - exponent));
    // A fraction that rounds up to 2 carries into the exponent, up to infinity.
    return with_sign((exponent + kBias - 1) * kLeadingOne + static_cast<int>(steps));
  }

  [[nodiscard]] float value() const {
    const int magnitude = bits & 0x7fff;
    const int exponent = magnitude / kLeadingOne;
    const int steps = magnitude % kLeadingOne + (exponent > 0 ? kLeadingOne : 0);
    float result = std::numeric_limits<float>::quiet_NaN();
    if (magnitude == kInfinity) result = std::numeric_limits<float>::infinity();
    if (magnitude < kInfinity) {
      result = std::ldexp(static_cast<float>(steps), std::max(exponent, 1) - kBias - FractionBits);
    }
    return (bits & 0x8000) != 0 ? -result : result;
  }
};

using Float16 = SmallFloat<10>;
using BFloat16 = SmallFloat<7>;

// Unlike `bool`, safe to read whatever the byte holds.
struct Bool {
  std::uint8_t byte;

  static Bool from(double value) { return {static_cast<std::uint8_t>(value != 0)}; }
  [[nodiscard]] std::uint8_t value() const { return static_cast<std::uint8_t>(byte != 0); }
};

template <class To, class From>
To convert(From from) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(from.value());
  } else if constexpr (std::is_class_v<To>) {
    return To::from(static_cast<double>(from));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(from)) return 0;
    if (from <= static_cast<From>(Limits::min())) return Limits::min();
    if (from >= static_cast<From>(Limits::max())) return Limits::max();
    return static_cast<To>(from);
  } else {
    return static_cast<To>(from);
  }
}

// Calls `visitor` with a zero of the C++ type that stores `type`.
template <class Visitor>
decltype(auto) visit_type(Type type, Visitor&& visitor) {
  switch (type) {
    case STEPDOWN_FLOAT32: return visitor(float{});
    case STEPDOWN_FLOAT64: return visitor(double{});
    case STEPDOWN_FLOAT16: return visitor(Float16{});
    case STEPDOWN_BFLOAT16: return visitor(BFloat16{});
    case STEPDOWN_INT8: return visitor(std::int8_t{});
    case STEPDOWN_INT16: return visitor(std::int16_t{});
    case STEPDOWN_INT32: return visitor(std::int32_t{});
    case STEPDOWN_INT64: return visitor(std::int64_t{});
    case STEPDOWN_UINT8: return visitor(std::uint8_t{});
    case STEPDOWN_UINT16: return visitor(std::uint16_t{});
    case STEPDOWN_UINT32: return visitor(std::uint32_t{});
    case STEPDOWN_UINT64: return visitor(std::uint64_t{});
    case STEPDOWN_BOOL: return visitor(Bool{});
    default: throw std::invalid_argument("unknown element type " + std::to_string(type));
  }
}

}  // namespace stepdown::plugin
