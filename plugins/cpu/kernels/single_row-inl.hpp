// Products with one row on the left, as in generating a token or in a step of a recurrent layer.
// Each weight is used once, so the time goes on reading them. A tile of the product kernel would
// have too few sums, and each would wait for its last term. So these work on many columns at once.
#if defined(STEPDOWN_CPU_SINGLE_ROW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPDOWN_CPU_SINGLE_ROW_INL
#undef STEPDOWN_CPU_SINGLE_ROW_INL
#else
#define STEPDOWN_CPU_SINGLE_ROW_INL
#endif

#include "plugins/cpu/kernels/activations-inl.hpp"
#include "plugins/cpu/kernels/tuning.hpp"

HWY_BEFORE_NAMESPACE();
namespace stepdown::cpu::HWY_NAMESPACE {

// Some terms, for `Vectors` vectors of columns from `first_column` on. Past the last column, the
// last vector is computed again, and not stored.
template <class Dot, Size Vectors>
void multiply_row_by(const RowProduct& product, Size first_column, Range terms) {
  const Size width = product.width;
  const Size last_column = (product.columns - 1) / kLanes * kLanes;
  const bool is_first = terms.begin == 0;
  const bool is_last = terms.end == product.depth;

  const float* weights[Vectors];
  Vector sums[Vectors];
#pragma GCC unroll 8
  for (Size v = 0; v < Vectors; ++v) {
    const Size column = std::min(first_column + v * kLanes, last_column);
    weights[v] = product.panels + column / width * product.depth * width + column % width;
    const bool has_bias = is_first && product.bias != nullptr;
    sums[v] = has_bias ? load(product.bias + column, product.columns - column) : splat(0);
  }

  for (Size k = terms.begin; k < terms.end; ++k) {
    const Vector element = splat(product.row[k]);
#pragma GCC unroll 8
    for (Size v = 0; v < Vectors; ++v)
      sums[v] = Dot::add_products(sums[v], element, load(weights[v] + k * width));
  }

#pragma GCC unroll 8
  for (Size v = 0; v < Vectors; ++v) {
    const Size column = first_column + v * kLanes;
    const Size lanes = product.columns - column;
    if (lanes <= 0) continue;
    Vector sum = sums[v];
    if (!is_first) sum += load(product.out + column, lanes);
    if (is_last && product.residual != nullptr) sum += load(product.residual + column, lanes);
    store(sum, product.out + column, lanes);
  }
}

// In passes, for the reason that products-inl.hpp gives.
template <class Dot>
void multiply_row(const RowProduct& product) {
  for (Size column = 0; column < product.columns; column += kRowVectors * kLanes) {
    const bool is_narrow = product.columns - column <= kRowVectors / 2 * kLanes;
    const auto pass =
        is_narrow ? multiply_row_by<Dot, kRowVectors / 2> : multiply_row_by<Dot, kRowVectors>;
    for (Size term = 0; term < product.depth; term += kMaxPassDepth)
      pass(product, column, {term, std::min(term + kMaxPassDepth, product.depth)});
  }
}

}  // namespace stepdown::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
