// Counts, offsets and strides are signed, like the sizes of a Shape.
#pragma once

#include <cstdint>

namespace stepdown::cpu {

using Size = std::int64_t;

constexpr Size ceil_div(Size whole, Size piece) { return (whole + piece - 1) / piece; }
constexpr Size round_up(Size whole, Size piece) { return ceil_div(whole, piece) * piece; }

// The size of the pieces if `whole` is cut into as few as `max_piece` allows, all nearly equal.
constexpr Size even_piece(Size whole, Size max_piece) {
  return ceil_div(whole, ceil_div(whole, max_piece));
}

// The indices from `begin` up to `end`.
struct Range {
  Size begin;
  Size end;

  [[nodiscard]] constexpr Size size() const { return end - begin; }
};

// One of `parts` nearly equal parts of [0, whole).
constexpr Range part_of(Size whole, Size part, Size parts) {
  return {whole * part / parts, whole * (part + 1) / parts};
}

}  // namespace stepdown::cpu
