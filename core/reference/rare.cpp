// The kernels of RareOp.

#include <cstring>

#include "common/axes.hpp"
#include "core/reference/kernel.hpp"

namespace stepdown::core::reference {
namespace {

using Size = std::int64_t;

double rare_function(Op op, double x) {
  switch (op) {
    case kTan: return std::tan(x);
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
void cumulative_product(const Call& call) {
  const AxisSplit split(call.type.shape, call.attributes.axis());
  const Reader<T> x(call.inputs[0]);
  const Writer<T> y(call);
  for (Size outer = 0; outer < split.outer; ++outer) {
    for (Size inner = 0; inner < split.inner; ++inner) {
      T product = 1;
      for (Size i = 0; i < split.size; ++i) {
        const Size at = (outer * split.size + i) * split.inner + inner;
        product = combine(STEPDOWN_OP_MUL, product, x[at]);
        y.set(at, product);
      }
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

}  // namespace

void rare(const Call& call) {
  switch (call.op) {
    case kBitCast: std::memcpy(call.output, call.inputs[0].data, call.type.bytes()); return;
    case kCumulativeProduct:
      return visit_wide(call.type.type, [&]<class T>(T /*zero*/) { cumulative_product<T>(call); });
    case kDeterminant: return determinant(call);
    default: return call.inputs.size() == 1 ? of_reals(call) : of_bits(call);
  }
}

}  // namespace stepdown::core::reference
