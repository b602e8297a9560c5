// Products of float64 and of integers. The factors are read as they lie, and nothing is fused. A
// task is a block of rows times a block of columns, of one matrix.

#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/lowering/auxiliary/batches.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

// With its last two axes as the product uses them.
View factor_of(Compiler& compiler, const plugin::Value& value, Type type, bool is_transposed) {
  View view = compiler.converted(compiler.view(value), type);
  if (!is_transposed) return view;
  std::swap(view.layout.shape.end()[-1], view.layout.shape.end()[-2]);
  std::swap(view.layout.strides.end()[-1], view.layout.strides.end()[-2]);
  return view;
}

template <class T>
struct StridedFactor {
  StridedFactor(const View& view, const Shape& result, Operands& operands)
      : numbers(operands.add<const T>(view.place)),
        matrices(result, view.shape(), view.layout.strides),
        row_stride(view.layout.strides.end()[-2]),
        column_stride(view.layout.strides.back()) {}

  [[nodiscard]] StridedMatrix<T> matrix_for(Addresses at, Size matrix) const {
    return {numbers(at, matrices.offset_for(matrix)), row_stride, column_stride};
  }

  Operand<const T> numbers;
  BroadcastMatrices matrices;
  Size row_stride;
  Size column_stride;
};

template <class T>
void add_plain_product(Compiler& compiler, const View& a, const View& b, const View& result,
                       void (*multiply)(const PlainProduct<T>&)) {
  // A block of rows stays in L2 for a pass, and repays copying each panel.
  constexpr Size kBlockRows = 144;
  constexpr Size kBlockColumns = 128;
  const Size depth = a.shape().back();
  const Size rows = result.shape().end()[-2];
  const Size columns = result.shape().back();
  const Size row_blocks = ceil_div(rows, kBlockRows);
  const Size column_blocks = ceil_div(columns, kBlockColumns);
  const Size blocks = row_blocks * column_blocks;
  const Size work_each = std::min(rows, kBlockRows) * std::min(columns, kBlockColumns) * depth;

  Operands operands;
  const StridedFactor<T> left(a, result.shape(), operands);
  const StridedFactor<T> right(b, result.shape(), operands);
  const auto y = operands.add<T>(result.place);
  compiler.add_kernel("plain product", operands.places(), [=](Addresses at) {
    parallel_for(left.matrices.count() * blocks, work_each, [&](Size begin, Size end) {
      for (Size task = begin; task < end; ++task) {
        const Size matrix = task / blocks;
        const Size row = task % blocks / column_blocks * kBlockRows;
        const Size column = task % column_blocks * kBlockColumns;
        multiply({.left = left.matrix_for(at, matrix),
                  .right = right.matrix_for(at, matrix),
                  .depth = depth,
                  .rows = {row, std::min(row + kBlockRows, rows)},
                  .columns = {column, std::min(column + kBlockColumns, columns)},
                  .out = y(at, matrix * rows * columns),
                  .out_stride = columns});
      }
    });
  });
}

}  // namespace

// Integers wrap, so the low bits of a product are the same whether they are signed or not, and
// however wide they are made.
View lower_plain_matmul(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const bool is_narrow = type_info(node.output.type).bytes < sizeof(std::uint32_t);
  const Type type = is_narrow ? STEPDOWN_INT32 : node.output.type;
  const auto factor = [&](std::size_t input, stepdown_attribute_id transposed) {
    return factor_of(compiler, node.inputs[input], type, node.attributes.integer(transposed) != 0);
  };
  const View a = factor(0, STEPDOWN_ATTR_TRANSPOSE_A);
  const View b = factor(1, STEPDOWN_ATTR_TRANSPOSE_B);
  const View result = compiler.allocate(type, Layout::row_major(node.output.shape));

  const AuxiliaryKernels& kernels = auxiliary_kernels(compiler.kernels());
  if (type == STEPDOWN_FLOAT64) {
    add_plain_product(compiler, a, b, result, kernels.multiply_float64);
  } else if (result.width() == sizeof(std::uint32_t)) {
    add_plain_product(compiler, a, b, result, kernels.multiply_uint32);
  } else {
    add_plain_product(compiler, a, b, result, kernels.multiply_uint64);
  }
  return compiler.converted(result, node.output.type);
}

}  // namespace stepdown::cpu
