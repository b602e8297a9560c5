// Matrix products. The right factor is packed into panels, once if it is a constant.

#include "common/axes.hpp"
#include "common/strides.hpp"
#include "plugins/cpu/lowering/bfloat16.hpp"
#include "plugins/cpu/lowering/gemm.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::cpu {
namespace {

using plugin::Node;

Shape batch_sizes(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

// As [..., rows, depth], with each matrix in row-major order.
View left_factor(Compiler& compiler, const Node& node) {
  const plugin::Value& value = node.inputs[0];
  if (node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_A) == 0) return compiler.row_major(value);
  strides::Order axes = strides::row_major_order(value.shape.size());
  std::swap(axes[axes.size() - 1], axes[axes.size() - 2]);
  return compiler.view(value, Layout::ordered(value.shape, axes)).transposed(axes);
}

Place packed_right_factor(Compiler& compiler, const Node& node, const Panels& panels) {
  const plugin::Value& value = node.inputs[1];
  const bool is_transposed = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
  const Size matrix_floats = panels.depth * panels.columns;
  return compiler.packed(
      value, panels.packing({.matrices = {{value.count() / matrix_floats, matrix_floats}},
                             .terms = {{panels.depth, is_transposed ? 1 : panels.columns}},
                             .column_step = is_transposed ? panels.depth : 1}));
}

// Gives each matrix of the result an item, with the two factors that broadcast to it.
void split_into_batch(Gemm& gemm, const Node& node) {
  const Shape batch = batch_sizes(node.output.shape);
  const auto matrix_steps = [&](const plugin::Value& factor) {
    const Shape sizes = batch_sizes(factor.shape);
    return plugin::broadcast_strides(sizes, plugin::dense_strides(sizes), batch.size());
  };
  gemm.name = "batched product";
  gemm.batch = element_count(batch);
  gemm.grid.rows /= gemm.batch;
  const Size left_floats = gemm.grid.rows * gemm.panels.depth;
  const Size result_floats = gemm.grid.rows * gemm.panels.columns;
  gemm.item = [=, left_steps = matrix_steps(node.inputs[0]),
               right_steps = matrix_steps(node.inputs[1])](Size i) {
    return GemmItem{.left_offset = offset_at(i, batch, left_steps) * left_floats,
                    .right_matrix = offset_at(i, batch, right_steps),
                    .result_offset = i * result_floats};
  };
}

Place rounded_row(Compiler& compiler, const Gemm& gemm) {
  const Size floats = gemm.panels.stored_depth() + compiler.kernels()->lanes;
  const Place place = compiler.scratch_floats(floats);
  Operands operands;
  const auto row = operands.add(gemm.left);
  const auto pairs = operands.add(place);
  const auto round_rows = gemm.panels.bfloat16->round_rows;
  const Segment whole{0, gemm.panels.depth};
  compiler.add_kernel("round", operands.places(), [=](Addresses at) {
    const float* start = row(at);
    round_rows({&start, 1}, {&whole, 1}, pairs(at), floats);
  });
  return place;
}

// For a product whose left factor is one row.
void add_row_product(Compiler& compiler, const Gemm& gemm, bool activates) {
  const Bfloat16Kernels* bfloat16 = gemm.panels.bfloat16;
  Operands operands;
  const auto row = operands.add(bfloat16 != nullptr ? rounded_row(compiler, gemm) : gemm.left);
  const auto weights = operands.add(gemm.right);
  const auto bias = operands.add(gemm.bias);
  const auto residual = operands.add(gemm.residual);
  const auto result = operands.add(gemm.result);
  const auto multiply_row =
      bfloat16 != nullptr ? bfloat16->multiply_row : compiler.kernels()->multiply_row;
  const auto activate = activates ? compiler.functions().activate : nullptr;
  const Activation activation = gemm.activation;
  const Panels panels = gemm.panels;
  const Size panels_each = panels.for_one_row(*compiler.kernels());
  const Size work_each = kPanelCostInRows * panels.offset(panels_each) / kMultipliesPerWork;
  compiler.add_kernel(gemm.name, operands.places(), [=](Addresses at) {
    parallel_for(ceil_div(panels.count(), panels_each), work_each, [&](Size begin, Size end) {
      const Size column = panels.first_column(begin * panels_each);
      const Size columns =
          std::min(panels.first_column(end * panels_each), panels.columns) - column;
      multiply_row({.row = row(at),
                    .depth = panels.stored_depth(),
                    .panels = weights(at, panels.offset(begin * panels_each)),
                    .width = panels.width,
                    .columns = columns,
                    .out = result(at, column),
                    .bias = bias(at, column),
                    .residual = residual(at, column)});
      if (activate != nullptr)
        activate(activation, result(at, column), result(at, column), columns);
    });
  });
}

}  // namespace

View lower_matmul(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const View left = left_factor(compiler, node);
  const Size depth = left.shape().back();
  const Size columns = node.output.shape.back();
  const Panels panels(*compiler.kernels(), depth, columns,
                      uses_bfloat16(node, *compiler.kernels()));
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));

  // With one matrix on the right, the left factor's batch is just more rows.
  Gemm gemm{.left = left.place,
            .grid = RowGrid::of_matrix(node.output.count() / columns, depth),
            .segments = segments_of({{0, depth}}),
            .right = packed_right_factor(compiler, node, panels),
            .panels = panels,
            .result = result.place,
            .result_stride = columns,
            .bias = bias_of(compiler, group),
            .residual = residual_of(compiler, group, result.layout),
            .activation = activation_of(group)};
  if (gemm.grid.rows == 1) {
    add_row_product(compiler, gemm, group.activation != nullptr);
    return result;
  }
  if (node.inputs[1].count() > depth * columns) split_into_batch(gemm, node);
  add_gemm(compiler, std::move(gemm));
  return result;
}

}  // namespace stepdown::cpu
