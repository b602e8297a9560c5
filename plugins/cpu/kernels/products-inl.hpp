// Matrix products, as sums of outer products. A tile of the result, a few rows by a few vectors,
// stays in registers. For each term, a row of the panel is loaded, and one element of each row on
// the left is multiplied into it. The left factor is read where it lies, and is never packed.
//
// A deep product is done in passes over some of its terms, so that their part of the panel stays in
// the cache for all the tiles. Between passes, the sums wait in the output. Each pass sums its own
// terms first: added one by one to a large total, they would lose their digits.
//
// A `Dot` says how a term is multiplied into the sums. bfloat16-inl.hpp has those for which a term
// is a pair of shorter numbers.
#if defined(STEPDOWN_CPU_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_PRODUCTS_INL
#undef STEPDOWN_CPU_PRODUCTS_INL
#else
#define STEPDOWN_CPU_PRODUCTS_INL
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "plugins/cpu/kernels/activations-inl.hpp"
#include "plugins/cpu/kernels/tuning.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// The tile's sums fill the registers, but for one for each vector of the panel and one for the
// element on the left: 6x4 + 4 + 1 of AVX-512's or NEON's 32, and 6x2 + 2 + 1 of AVX2's 16.
inline constexpr Size kMaxVectors = kHas32Registers ? 4 : 2;
inline constexpr Size kMaxTileRows = 8;
constexpr Size max_tile_rows(Size vectors) { return 2 * vectors > kMaxVectors ? 6 : kMaxTileRows; }

struct InFloat32 {
  static HWY_INLINE Vector add_products(Vector sum, Vector x, Vector weights) {
    return hn::MulAdd(x, weights, sum);
  }
};

struct Pass {
  const Product& product;
  std::span<const Segment> segments;
  const float* panel;  // At the first term of these segments.
  bool is_first;
  bool is_last;
  // What follows these terms in memory is the next pass's, or the next panel's. Each tile
  // prefetches a share of it, so many bytes with each term.
  const char* prefetch;
  Size prefetch_step;
};

// All loops over the tile must be unrolled, or its sums would lie in memory.
template <class Dot, Size Rows, Size Vectors>
void multiply_tile(const Pass& pass, Size first_row) {
  const Product& product = pass.product;
  const Size columns = product.columns;
  const Size first_column = product.first_column;
  float* const* out = product.out + first_row;

  // The first pass starts from the bias.
  Vector sums[Rows][Vectors];
#pragma GCC unroll 4
  for (Size v = 0; v < Vectors; ++v) {
    const Size lanes = v + 1 < Vectors ? kLanes : columns - v * kLanes;
    const Size column = first_column + v * kLanes;
    const bool has_bias = pass.is_first && product.bias != nullptr;
    const Vector start = has_bias ? load(product.bias + v * kLanes, lanes) : splat(0);
#pragma GCC unroll 8
    for (Size r = 0; r < Rows; ++r) {
      sums[r][v] = start;
      prefetch_to_l1(out[r] + column);
      if (product.residual != nullptr) prefetch_to_l1(product.residual[first_row + r] + column);
    }
  }

  // Add the terms. `k` counts up to 0 from a segment's end, which saves a register for its length.
  const float* panel = pass.panel;
  const Size width = product.width;
  const char* prefetch = pass.prefetch;
  const Size prefetch_step = pass.prefetch_step;
  for (const Segment& segment : pass.segments) {
    const float* ends[Rows];
#pragma GCC unroll 8
    for (Size r = 0; r < Rows; ++r)
      ends[r] = product.rows[first_row + r] + segment.offset + segment.length;
    for (Size k = -segment.length; k != 0; ++k) {
      Vector weights[Vectors];
#pragma GCC unroll 4
      for (Size v = 0; v < Vectors; ++v) weights[v] = load(panel + v * kLanes);
      prefetch_to_l2(prefetch);
#pragma GCC unroll 8
      for (Size r = 0; r < Rows; ++r) {
        const Vector element = splat(ends[r][k]);
#pragma GCC unroll 4
        for (Size v = 0; v < Vectors; ++v)
          sums[r][v] = Dot::add_products(sums[r][v], element, weights[v]);
      }
      panel += width;
      prefetch += prefetch_step;
    }
  }

  // Only the last pass adds the residual, and activates.
  const auto add_rows = [&](const float* const* addends) HWY_ATTR {
#pragma GCC unroll 8
    for (Size r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (Size v = 0; v < Vectors; ++v) {
        const Size lanes = v + 1 < Vectors ? kLanes : columns - v * kLanes;
        sums[r][v] += load(addends[r] + first_column + v * kLanes, lanes);
      }
    }
  };
  if (!pass.is_first) add_rows(out);
  if (pass.is_last && product.residual != nullptr) add_rows(product.residual + first_row);

  const Activation activation = pass.is_last ? product.activation : Activation();
  const bool is_hard_swish = activation.kind == Activation::kHardSwish;
  const Epilogue epilogue(activation);
#pragma GCC unroll 8
  for (Size r = 0; r < Rows; ++r) {
    float* to = out[r] + first_column;
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v) {
      const Size lanes = v + 1 < Vectors ? kLanes : columns - v * kLanes;
      const Vector result = is_hard_swish ? scaled_hard_swish(sums[r][v], activation)
                                          : clamp(sums[r][v], epilogue.low, epilogue.high);
      store(result, to + v * kLanes, lanes);
    }
  }
  if (!epilogue.needs_second_pass || is_hard_swish) return;
  activate_rows<kMaxTileRows * kMaxPanelWidth>(activation, out, Rows, first_column, columns);
}

using TileKernel = void (*)(const Pass& pass, Size first_row);

// For tiles of this width, by their rows less 1. Those that are too high are never asked for.
template <class Dot, Size Vectors, Size... Index>
constexpr std::array<TileKernel, kMaxTileRows> by_height(
    std::integer_sequence<Size, Index...> /*unused*/) {
  return {multiply_tile<Dot, std::min(Index + 1, max_tile_rows(Vectors)), Vectors>...};
}

template <class Dot, Size... Index>
constexpr auto by_width(std::integer_sequence<Size, Index...> /*unused*/) {
  return std::array{by_height<Dot, Index + 1>(std::make_integer_sequence<Size, kMaxTileRows>())...};
}

template <class Dot>
TileKernel tile_kernel(Size rows, Size vectors) {
  static constexpr auto kKernels = by_width<Dot>(std::make_integer_sequence<Size, kMaxVectors>());
  return kKernels[vectors - 1][rows - 1];
}

template <class Dot>
void multiply(const Product& product) {
  const Size vectors = ceil_div(product.columns, kLanes);
  const Size rows = std::ssize(product.rows);
  // Tiles are all of nearly one height, since a low one would wait for its own sums.
  const Size tiles = ceil_div(rows, max_tile_rows(vectors));
  const Size low_height = rows / tiles;
  const Size higher_tiles = rows % tiles;
  const Size term_bytes = product.width * Size{sizeof(float)};
  const Size prefetch_step = std::min(ceil_div(term_bytes, tiles), kCacheLineBytes);

  const float* panel = product.panel;
  std::span<const Segment> remaining = product.segments;
  while (!remaining.empty()) {
    // A pass takes as many segments as fit, and one at least.
    std::size_t taken = 1;
    Size depth = remaining[0].length;
    while (taken < remaining.size() && depth + remaining[taken].length <= kMaxPassDepth) {
      depth += remaining[taken].length;
      ++taken;
    }
    const float* next_panel = panel + depth * product.width;
    const bool is_last = taken == remaining.size();
    const float* upcoming = is_last && product.upcoming != nullptr ? product.upcoming : next_panel;
    Pass pass{.product = product,
              .segments = remaining.first(taken),
              .panel = panel,
              .is_first = panel == product.panel && !product.adds_to_out,
              .is_last = is_last,
              .prefetch = reinterpret_cast<const char*>(upcoming),
              .prefetch_step = prefetch_step};

    Size row = 0;
    for (Size tile = 0; tile < tiles; ++tile) {
      const Size height = tile < higher_tiles ? low_height + 1 : low_height;
      tile_kernel<Dot>(height, vectors)(pass, row);
      row += height;
      pass.prefetch += prefetch_step * depth;
    }
    remaining = remaining.subspan(taken);
    panel = next_panel;
  }
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
