#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

Results product(const Context& in) {
  require_rank(in[0], 1);
  require_rank(in[1], 1);
  // A vector is a matrix for the product, and its extra axis goes again afterwards.
  const bool row = in[0].rank() == 1;
  const bool column = in[1].rank() == 1;
  const Value result = matmul(row ? reshape(in[0], {1, in[0].count()}) : in[0],
                              column ? reshape(in[1], {in[1].count(), 1}) : in[1]);
  Shape shape = result.shape();
  if (row) shape.erase(shape.end() - 2);
  if (column) shape.pop_back();
  return {reshape(result, std::move(shape))};
}

Value scaled(Value x, double factor) {
  if (factor == 1 || is_float(x.type())) return x * factor;
  return cast(cast(x, STEPDOWN_FLOAT64) * factor, x.type());
}

Results gemm(const Context& in) {
  require_rank(in[0], 2, 2);
  require_rank(in[1], 2, 2);
  const Value result =
      scaled(matmul(in[0], in[1], in.flag("transA"), in.flag("transB")), in.real("alpha", 1));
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
