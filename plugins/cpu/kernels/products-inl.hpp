// Part of kernels.cpp: matrix products. A tile of the result stays in registers while the terms
// pass.

// With one register per vector of the panel, and one for an element on the left.
constexpr Size kMaxVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr Size most_rows(Size vectors) { return 2 * vectors > kMaxVectors ? 6 : 8; }

// So many terms of a panel stay in the second cache while the rows pass.
constexpr Size kTermsAtOnce = 1152;

// Some of a product's segments.
struct Pass {
  const Product& product;
  std::span<const Segment> segments;
  const float* panel;
  bool is_first;
  bool is_last;
  // The tiles take turns to fetch what follows these terms in memory, which is the next pass's.
  const char* ahead;
  Size ahead_step;
};

template <Size Rows, Size Vectors>
void tile(const Pass& pass, Size row) {
  const Product& product = pass.product;
  const Size columns = product.columns;
  const Size start = product.first_column;
  float* const* out = product.out + row;
  // The loops over these must be unrolled, or they would lie in memory.
  Vector sums[Rows][Vectors];
#pragma GCC unroll 4
  for (Size v = 0; v < Vectors; ++v) {
    const Size left = v + 1 < Vectors ? kLanes : columns - v * kLanes;
    const Vector bias = product.bias != nullptr ? load(product.bias + v * kLanes, left) : all(0);
#pragma GCC unroll 8
    for (Size r = 0; r < Rows; ++r) {
      sums[r][v] = pass.is_first ? bias : load(out[r] + start + v * kLanes, left);
      _mm_prefetch(reinterpret_cast<const char*>(out[r] + start + v * kLanes), _MM_HINT_T0);
      if (product.residual != nullptr)
        _mm_prefetch(reinterpret_cast<const char*>(product.residual[row + r] + start + v * kLanes),
                     _MM_HINT_T0);
    }
  }

  const float* panel = pass.panel;
  const Size width = product.width;
  const char* ahead = pass.ahead;
  const Size ahead_step = pass.ahead_step;
  for (const Segment& segment : pass.segments) {
    const float* terms[Rows];
#pragma GCC unroll 8
    for (Size r = 0; r < Rows; ++r)
      terms[r] = product.rows[row + r] + segment.offset + segment.length;
    for (Size k = -segment.length; k != 0; ++k, panel += width, ahead += ahead_step) {
      Vector weights[Vectors];
#pragma GCC unroll 4
      for (Size v = 0; v < Vectors; ++v) weights[v] = load(panel + v * kLanes);
      _mm_prefetch(ahead, _MM_HINT_T1);
#pragma GCC unroll 8
      for (Size r = 0; r < Rows; ++r) {
        const Vector term = all(terms[r][k]);
#pragma GCC unroll 4
        for (Size v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(term, weights[v], sums[r][v]);
      }
    }
  }

  const Bounds bounds(pass.is_last ? product.function : Function());
  const float* const* residual = pass.is_last ? product.residual : nullptr;
#pragma GCC unroll 8
  for (Size r = 0; r < Rows; ++r) {
    float* to = out[r] + start;
#pragma GCC unroll 4
    for (Size v = 0; v < Vectors; ++v) {
      const Size left = v + 1 < Vectors ? kLanes : columns - v * kLanes;
      const Vector sum = residual != nullptr
                             ? sums[r][v] + load(residual[row + r] + start + v * kLanes, left)
                             : sums[r][v];
      store(clamp(sum, bounds.low, bounds.high), to + v * kLanes, left);
    }
  }
  for (Size r = 0; !bounds.suffice && r < Rows; ++r)
    apply(product.function, out[r] + start, out[r] + start, columns);
}

using TileKernel = void (*)(const Pass&, Size);

template <Size... Index>
constexpr std::array<TileKernel, sizeof...(Index)> tile_kernels(
    std::integer_sequence<Size, Index...> /*unused*/) {
  return {tile<std::min(Index % 8 + 1, most_rows(Index / 8 + 1)), Index / 8 + 1>...};
}

void multiply(const Product& product) {
  static constexpr auto kTiles = tile_kernels(std::make_integer_sequence<Size, 8 * kMaxVectors>());
  const Size vectors = (product.columns + kLanes - 1) / kLanes;
  const Size rows = std::ssize(product.rows);
  // All of nearly one height, since a low one would wait for its own sums.
  const Size tiles = (rows + most_rows(vectors) - 1) / most_rows(vectors);
  const Size height = rows / tiles;
  const Size higher = rows % tiles;
  const Size row_bytes = product.width * Size{sizeof(float)};
  const float* panel = product.panel;
  for (auto left = product.segments; !left.empty();) {
    std::size_t count = 1;
    Size terms = left[0].length;
    for (; count < left.size() && terms + left[count].length <= kTermsAtOnce; ++count)
      terms += left[count].length;
    const float* end = panel + terms * product.width;
    Pass pass{product,
              left.first(count),
              panel,
              panel == product.panel,
              count == left.size(),
              reinterpret_cast<const char*>(end),
              std::min<Size>((row_bytes + tiles - 1) / tiles, 64)};
    for (Size i = 0, row = 0; i < tiles; ++i, pass.ahead += pass.ahead_step * terms) {
      const Size own = height + (i < higher ? 1 : 0);
      kTiles[(vectors - 1) * 8 + own - 1](pass, row);
      row += own;
    }
    left = left.subspan(count);
    panel = end;
  }
}
