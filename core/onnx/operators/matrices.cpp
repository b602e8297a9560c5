#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

// A vector is a matrix for the product, and its extra axis goes again afterwards.
Value multiply(Value a, Value b, bool transpose_a, bool transpose_b) {
  const bool row = a.rank() == 1;
  const bool column = b.rank() == 1;
  const Value result =
      matmul(row ? reshape(a, {1, a.count()}) : a, column ? reshape(b, {b.count(), 1}) : b,
             transpose_a && !row, transpose_b);
  Shape shape = result.shape();
  if (row) shape.erase(shape.end() - 2);
  if (column) shape.pop_back();
  return reshape(result, std::move(shape));
}

Results product(const Context& in) { return {multiply(in[0], in[1], false, false)}; }

Value scaled(Value x, double factor) {
  if (factor == 1 || is_float(x.type())) return x * factor;
  return cast(cast(x, STEPDOWN_FLOAT64) * factor, x.type());
}

Results gemm(const Context& in) {
  require_rank(in[0], in.opset() < 29 ? 2 : 1, in.opset() < 29 ? 2 : STEPDOWN_MAX_RANK);
  require_rank(in[1], 2, 2);
  const Value result =
      scaled(multiply(in[0], in[1], in.flag("transA"), in.flag("transB")), in.real("alpha", 1));
  const double beta = in.real("beta", 1);
  if (!in[2] || beta == 0) return {result};
  return {expand(result + scaled(in[2], beta), result.shape())};
}

constexpr Operator kOperators[] = {
    {"Gemm", 2, 3, "alpha beta transA transB", gemm},
    {"MatMul", 2, 2, "", product},
};

}  // namespace

std::span<const Operator> matrix_operators() { return kOperators; }

}  // namespace stepdown::core::onnx
