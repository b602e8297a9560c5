// A task is one block of rows times one panel of one item. Tasks are in the order block, item,
// panel, so a block stays in the cache while all the panels go by.

#include "plugins/cpu/lowering/gemm.hpp"

#include <algorithm>

namespace stepdown::cpu {
namespace {

// Fewer rows than this for each thread would make low, slow tiles.
constexpr Size kMinRowsPerThread = 12;

void point_at_grid(RowPointers<const float>& starts, const RowGrid& grid, const float* base,
                   Range rows) {
  Size x = rows.begin % grid.width;
  Size y = rows.begin / grid.width % grid.height;
  Size image = rows.begin / grid.width / grid.height;
  for (Size i = 0; i < rows.size(); ++i) {
    starts[i] = base + image * grid.image_stride + y * grid.y_stride + x * grid.x_stride;
    if (++x < grid.width) continue;
    x = 0;
    if (++y < grid.height) continue;
    y = 0;
    ++image;
  }
}

// As few blocks as fit the cache, unless more are needed to give the threads equal shares.
Size count_row_blocks(const Gemm& gemm, Size threads) {
  const Size rows = gemm.grid.rows;
  // Windows overlap, so a further row adds less to a block than its whole depth.
  const Size floats_per_row = std::clamp<Size>(2 * gemm.grid.x_stride, 1, gemm.panels.depth);
  const Size rows_per_block = std::clamp(kRowBlockFloats / floats_per_row, kMinBlockRows, kMaxRows);
  const Size blocks = ceil_div(rows, rows_per_block);

  const Size panels = gemm.batch * gemm.panels.count();
  const bool threads_split_the_panels = panels % threads == 0 && rows < gemm.panels.columns;
  const bool has_few_rows = rows < kMinRowsPerThread * threads;
  const bool has_many_tasks = blocks * panels > kPiecesPerThread * threads;
  if (threads_split_the_panels || has_few_rows || has_many_tasks) return blocks;
  return round_up(blocks, threads);
}

class GemmKernel {
 public:
  GemmKernel(const Compiler& compiler, Gemm gemm, Operands& operands)
      : kernels_(*compiler.kernels()),
        gemm_(std::move(gemm)),
        blocks_(count_row_blocks(gemm_, compiler.threads())),
        left_(operands.add(gemm_.left)),
        right_(operands.add(gemm_.right)),
        bias_(operands.add(gemm_.bias)),
        residual_(operands.add(gemm_.residual)),
        result_(operands.add(gemm_.result)) {}

  void operator()(Addresses at) const {
    const Size panels = gemm_.panels.count();
    const Size rows_each = gemm_.grid.rows / blocks_ + kPanelCostInRows;
    const Size work_each = rows_each * gemm_.panels.depth * gemm_.panels.width / kMultipliesPerWork;
    parallel_for(blocks_ * gemm_.batch * panels, work_each, [&](Size begin, Size end) {
      // Neighbouring tasks with one block and item share their row pointers.
      for (Size pair = begin / panels; pair * panels < end; ++pair) {
        const Size first_task = pair * panels;
        const Range some_panels{std::max<Size>(begin - first_task, 0),
                                std::min(end - first_task, panels)};
        multiply(at, pair / gemm_.batch, gemm_.item(pair % gemm_.batch), some_panels);
      }
    });
  }

 private:
  void multiply(Addresses at, Size block, const GemmItem& item, Range some_panels) const {
    const Range rows = part_of(gemm_.grid.rows, block, blocks_);
    const Size stride = gemm_.result_stride;
    const Size first_result = item.result_offset + rows.begin * stride;
    RowPointers<const float> left;
    RowPointers<const float> residual;
    RowPointers<float> result;
    point_at_grid(left, gemm_.grid, left_(at, item.left_offset), rows);
    point_at_rows(result, rows.size(), result_(at, first_result), stride);
    if (residual_.is_present())
      point_at_rows(residual, rows.size(), residual_(at, first_result), stride);

    const Panels& panels = gemm_.panels;
    const float* right = right_(at, item.right_matrix * panels.floats());
    for (Size panel = some_panels.begin; panel < some_panels.end; ++panel) {
      const Size column = panels.first_column(panel);
      kernels_.multiply({.rows = std::span(left).first(rows.size()),
                         .segments = gemm_.segments,
                         .panel = right + panels.offset(panel),
                         .width = panels.width,
                         .columns = panels.columns_in(panel),
                         .out = result.data(),
                         .first_column = column,
                         .bias = bias_(at, item.bias_offset + column),
                         .residual = residual_.is_present() ? residual.data() : nullptr,
                         .activation = gemm_.activation});
    }
  }

  const VectorKernels& kernels_;
  Gemm gemm_;
  Size blocks_;
  Operand<> left_;
  Operand<> right_;
  Operand<> bias_;
  Operand<> residual_;
  Operand<> result_;
};

}  // namespace

void add_gemm(Compiler& compiler, Gemm gemm) {
  const char* name = gemm.name;
  Operands operands;
  GemmKernel kernel(compiler, std::move(gemm), operands);
  compiler.add_kernel(name, operands.places(), std::move(kernel));
}

}  // namespace stepdown::cpu
