// The binary ops of stepdown/ops.h, on one pair of numbers.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace stepdown::cpu::arithmetic {

template <class T>
inline constexpr bool kReal = std::is_floating_point_v<T>;

// Signed overflow is undefined, so integers are added and multiplied as unsigned ones.
template <class T>
auto bits(T value) {
  if constexpr (kReal<T>) {
    return value;
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

template <class T>
bool is_nan(T value) {
  return kReal<T> && std::isnan(static_cast<std::conditional_t<kReal<T>, T, float>>(value));
}

// In a search for the first largest or least value, or the first NaN.
template <class T>
bool beats(T challenger, T leader, bool largest) {
  const bool is_no_better = largest ? challenger <= leader : challenger >= leader;
  return !is_nan(leader) && !is_no_better;
}

inline constexpr auto kAdd = []<class T>(T a, T b) { return static_cast<T>(bits(a) + bits(b)); };
inline constexpr auto kSub = []<class T>(T a, T b) { return static_cast<T>(bits(a) - bits(b)); };
inline constexpr auto kMul = []<class T>(T a, T b) { return static_cast<T>(bits(a) * bits(b)); };
inline constexpr auto kMin = []<class T>(T a, T b) { return a <= b || is_nan(a) ? a : b; };
inline constexpr auto kMax = []<class T>(T a, T b) { return a >= b || is_nan(a) ? a : b; };

// A divisor of 0 traps, and so does -1 under the smallest int64.
inline constexpr auto kDiv = []<class T>(T a, T b) -> T {
  if constexpr (std::is_same_v<T, std::int32_t>) {
    // Exact, and unlike a division of integers it becomes vector code.
    const double quotient = static_cast<double>(a) / (b == 0 ? 1 : b);
    const auto wrapped = static_cast<T>(quotient < 0x1p31 ? quotient : -0x1p31);
    return b == 0 ? 0 : wrapped;
  }
  if (!kReal<T> && b == 0) return 0;
  if (std::is_same_v<T, std::int64_t> && b == static_cast<T>(-1)) return kSub(T{0}, a);
  return static_cast<T>(a / b);
};

inline constexpr auto kRemainder = []<class T>(T a, T b) -> T {
  if constexpr (kReal<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 ? T{0} : kSub(a, kMul(kDiv(a, b), b));
  }
};

inline constexpr auto kPow = []<class T>(T base, T exponent) -> T {
  if constexpr (kReal<T>) {
    return std::pow(base, exponent);
  } else {
    if constexpr (std::is_signed_v<T>) {
      // A negative power is a fraction, which is dropped, unless the base is 1 or -1.
      if (exponent < 0 && base != 1 && base != -1) return 0;
      if (exponent < 0) return exponent % 2 == 0 ? 1 : base;
    }
    T result = 1;
    for (; exponent > 0; exponent /= 2) {
      if (exponent % 2 == 1) result = kMul(result, base);
      base = kMul(base, base);
    }
    return result;
  }
};

}  // namespace stepdown::cpu::arithmetic
