// The kernels of RareOp, but for those that sample images.

#include <complex>
#include <cstring>
#include <numbers>
#include <numeric>

#include <stepdown/plugin/failure.hpp>

#include "common/axes.hpp"
#include "core/reference/kernel.hpp"

namespace stepdown::core::reference {
namespace {

using Size = std::int64_t;

double rare_function(Op op, double x) {
  switch (op) {
    case kTan: return std::tan(x);
    case kAsin: return std::asin(x);
    case kAcos: return std::acos(x);
    case kAtan: return std::atan(x);
    case kSinh: return std::sinh(x);
    case kCosh: return std::cosh(x);
    case kAsinh: return std::asinh(x);
    case kAcosh: return std::acosh(x);
    default: return std::atanh(x);
  }
}

void of_reals(const Call& call) {
  const Reader<double> x(call.inputs[0]);
  const Writer<double> y(call);
  for (Size i = 0, count = call.type.count(); i < count; ++i)
    y.set(i, rare_function(call.op, x[i]));
}

void of_bits(const Call& call) {
  const std::array strides{broadcast_to(call.inputs[0].shape(), call.type.rank()),
                           broadcast_to(call.inputs[1].shape(), call.type.rank())};
  const Reader<std::uint64_t> left(call.inputs[0]);
  const Reader<std::uint64_t> right(call.inputs[1]);
  const Writer<std::uint64_t> y(call);
  const bool is_signed = type_info(call.type.type).kind == 'i';
  for_each_position(call.type.shape, strides, [&](Size i, const auto& at) {
    const std::uint64_t a = left[at[0]];
    const std::uint64_t b = right[at[1]];
    const std::uint64_t sign = is_signed && a >> 63 == 1 ? UINT64_MAX : 0;
    switch (call.op) {
      case kBitAnd: return y.set(i, a & b);
      case kBitOr: return y.set(i, a | b);
      case kBitXor: return y.set(i, a ^ b);
      case kShiftLeft: return y.set(i, b < 64 ? a << b : 0);
      default: return y.set(i, (b < 64 ? (a ^ sign) >> b : 0) ^ sign);
    }
  });
}

template <class T>
void along_lines(const Call& call) {
  const AxisSplit from(call.inputs[0].shape(), call.attributes.axis());
  const Size kept = call.type.shape[call.attributes.axis()];
  const Reader<T> x(call.inputs[0]);
  const Writer<T> y(call);
  std::vector<std::pair<T, Size>> line(static_cast<std::size_t>(from.size));
  for (Size outer = 0; outer < from.outer; ++outer) {
    for (Size inner = 0; inner < from.inner; ++inner) {
      for (Size i = 0; i < from.size; ++i)
        line[i] = {x[(outer * from.size + i) * from.inner + inner], i};
      if (call.op == kTopIndices) {
        const bool largest = call.attributes.integer(kMode) == 1;
        const auto below = [](T a, T b) { return a < b || (is_nan(b) && !is_nan(a)); };
        std::partial_sort(line.begin(), line.begin() + kept, line.end(),
                          [&](const auto& a, const auto& b) {
                            if (below(a.first, b.first)) return !largest;
                            return below(b.first, a.first) ? largest : a.second < b.second;
                          });
      }
      T product = 1;
      for (Size i = 0; i < kept; ++i) {
        product = combine(STEPDOWN_OP_MUL, product, line[i].first);
        y.set((outer * kept + i) * from.inner + inner,
              call.op == kTopIndices ? static_cast<T>(line[i].second) : product);
      }
    }
  }
}

template <class T>
void scatter(const Call& call) {
  std::memcpy(call.output, call.inputs[0].data, call.type.bytes());
  const auto join = static_cast<Op>(call.attributes.integer(kMode));
  const Size width = call.type.shape[1];
  const Reader<Size> indices(call.inputs[1]);
  const Reader<T> updates(call.inputs[2]);
  const Reader<T> original(call.inputs[0]);
  const Writer<T> y(call);
  // What has been joined so far, before it was rounded to the output's type.
  std::vector<T> totals(join == 0 ? 0 : static_cast<std::size_t>(call.type.count()));
  for (std::size_t i = 0; i < totals.size(); ++i) totals[i] = original[static_cast<Size>(i)];
  for (Size pick = 0; pick < call.inputs[1].type.count(); ++pick) {
    const Size row = indices[pick];
    if (row < 0 || row >= call.type.shape[0])
      throw plugin::index_out_of_range(row, call.type.shape[0], call.node);
    for (Size i = 0; i < width; ++i) {
      const T update = updates[pick * width + i];
      const Size at = row * width + i;
      if (join != 0) totals[at] = combine(join, totals[at], update);
      y.set(at, join == 0 ? update : totals[at]);
    }
  }
}

// By elimination, with the largest pivot of each column.
void determinant(const Call& call) {
  const Size n = call.inputs[0].shape().back();
  const Reader<double> x(call.inputs[0]);
  std::vector<double> a(static_cast<std::size_t>(n * n));
  for (Size matrix = 0; matrix < call.type.count(); ++matrix) {
    for (Size i = 0; i < n * n; ++i) a[i] = x[matrix * n * n + i];
    double product = std::ranges::any_of(a, is_nan<double>) ? NAN : 1;
    for (Size column = 0; column < n && product != 0; ++column) {
      Size pivot = column;
      for (Size row = column; row < n; ++row) {
        if (std::fabs(a[row * n + column]) > std::fabs(a[pivot * n + column])) pivot = row;
      }
      if (pivot != column)
        std::swap_ranges(a.data() + pivot * n, a.data() + (pivot + 1) * n, a.data() + column * n);
      product *= pivot != column ? -a[column * n + column] : a[column * n + column];
      for (Size row = column + 1; row < n; ++row) {
        const double factor = a[row * n + column] / a[column * n + column];
        for (Size i = column; i < n; ++i) a[row * n + i] -= factor * a[column * n + i];
      }
    }
    Writer<double>(call).set(matrix, product);
  }
}

using Complex = std::complex<double>;

// Cooley and Tukey's, by the least prime factor of n. The terms are `step` apart.
void transform(const Complex* x, Size n, Size step, const std::vector<Complex>& roots, Complex* y,
               Complex* spare) {
  if (n == 1) {
    *y = *x;
    return;
  }
  Size parts = 2;
  while (n % parts != 0) parts = parts * parts > n ? n : parts + 1;
  const Size each = n / parts;
  for (Size part = 0; part < parts; ++part)
    transform(x + part * step, each, step * parts, roots, spare + part * each, y + part * each);
  for (Size k = 0; k < n; ++k) {
    y[k] = spare[k % each];
    for (Size part = 1; part < parts; ++part)
      y[k] += spare[part * each + k % each] * roots[part * k % n * step];
  }
}

void fourier(const Call& call) {
  const Size n = call.type.shape[1];
  const Reader<double> x(call.inputs[0]);
  const Writer<double> y(call);
  std::vector<Complex> roots(static_cast<std::size_t>(n));
  const double turn = 2 * std::numbers::pi * static_cast<double>(call.attributes.integer(kMode)) /
                      static_cast<double>(n);
  for (Size k = 0; k < n; ++k) roots[k] = std::polar(1.0, turn * static_cast<double>(k));
  std::vector<Complex> given = roots;
  std::vector<Complex> made = roots;
  std::vector<Complex> spare = roots;
  for (Size start = 0; start < call.type.count(); start += 2 * n) {
    for (Size k = 0; k < n; ++k) given[k] = {x[start + 2 * k], x[start + 2 * k + 1]};
    transform(given.data(), n, 1, roots, made.data(), spare.data());
    for (Size k = 0; k < n; ++k) {
      y.set(start + 2 * k, made[k].real());
      y.set(start + 2 * k + 1, made[k].imag());
    }
  }
}

}  // namespace

void rare(const Call& call) {
  switch (call.op) {
    case kBitCast: std::memcpy(call.output, call.inputs[0].data, call.type.bytes()); return;
    case kCumulativeProduct:
    case kTopIndices:
      return visit_wide(call.inputs[0].type.type,
                        [&]<class T>(T /*zero*/) { along_lines<T>(call); });
    case kScatter:
      return visit_wide(call.type.type, [&]<class T>(T /*zero*/) { scatter<T>(call); });
    case kDeterminant: return determinant(call);
    case kFourier: return fourier(call);
    case kSample: return sample(call);
    case kRoiAlign: return roi_align(call);
    default: return call.inputs.size() == 1 ? of_reals(call) : of_bits(call);
  }
}

}  // namespace stepdown::core::reference
