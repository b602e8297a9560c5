// A task is one block of rows times one panel of one item. Tasks are in the order block, item,
// panel, so a block stays in the cache while all the panels go by. If its rows are too long for
// that, the panels go by once for each stretch of the terms.
//
// With panels in bfloat16, a thread first rounds the block's rows into memory of its own, where
// each is one run of pairs. That serves all the panels that it goes on to take.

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

// What a further row adds to a block. Windows overlap, so that can be less than its whole depth.
Size floats_per_row(const Gemm& gemm) {
  if (gemm.panels.bfloat16 != nullptr) return gemm.panels.stored_depth();
  return std::clamp<Size>(2 * gemm.grid.x_stride, 1, gemm.panels.depth);
}

// As few blocks as fit the cache, unless more are needed to give the threads equal shares.
Size count_row_blocks(const Gemm& gemm, Size threads) {
  const Size rows = gemm.grid.rows;
  const Size rows_per_block =
      std::clamp(kRowBlockFloats / floats_per_row(gemm), kMinBlockRows, kMaxRows);
  const Size blocks = ceil_div(rows, rows_per_block);

  const Size panels = gemm.batch * gemm.panels.count();
  const bool threads_split_the_panels = panels % threads == 0 && rows < gemm.panels.columns;
  const bool has_few_rows = rows < kMinRowsPerThread * threads;
  const bool has_many_tasks = blocks * panels > kPiecesPerThread * threads;
  if (threads_split_the_panels || has_few_rows || has_many_tasks) return blocks;
  return round_up(blocks, threads);
}

// Consecutive segments, and the first of their terms.
struct DepthBlock {
  Size first_term;
  std::vector<Segment> segments;
};

// All the terms, unless a block of rows would then overrun the cache.
std::vector<DepthBlock> cut_depth(const Gemm& gemm) {
  const bool is_rounded = gemm.panels.bfloat16 != nullptr;
  const std::vector<Segment> segments =
      is_rounded ? segments_of({{0, gemm.panels.stored_depth()}}) : gemm.segments;
  const Size rows = std::min(gemm.grid.rows, kMinBlockRows);
  if (rows * floats_per_row(gemm) <= kRowBlockFloats) return {{0, segments}};
  std::vector<DepthBlock> blocks{{0, {}}};
  Size term = 0;
  for (const Segment& segment : segments) {
    const bool fits = term + segment.length - blocks.back().first_term <= kMaxPassDepth;
    if (!fits && !blocks.back().segments.empty()) blocks.push_back({term, {}});
    blocks.back().segments.push_back(segment);
    term += segment.length;
  }
  return blocks;
}

class GemmKernel {
 public:
  GemmKernel(Compiler& compiler, Gemm gemm, Operands& operands)
      : kernels_(*compiler.kernels()),
        gemm_(std::move(gemm)),
        blocks_(count_row_blocks(gemm_, compiler.threads())),
        depth_blocks_(cut_depth(gemm_)),
        left_(operands.add(gemm_.left)),
        right_(operands.add(gemm_.right)),
        bias_(operands.add(gemm_.bias)),
        residual_(operands.add(gemm_.residual)),
        result_(operands.add(gemm_.result)) {
    if (gemm_.panels.bfloat16 == nullptr) return;
    const Size pairs = gemm_.panels.stored_depth();
    pair_stride_ = odd_cache_lines(pairs + kernels_.lanes);
    rounded_floats_ = ceil_div(gemm_.grid.rows, blocks_) * pair_stride_;
    rounding_threads_ = compiler.threads();
    rounded_ = operands.add(compiler.scratch_floats(rounding_threads_ * rounded_floats_));
  }

  void operator()(Addresses at) const {
    const Size panels = gemm_.panels.count();
    const Size rows_each = gemm_.grid.rows / blocks_ + kPanelCostInRows;
    const Size work_each = rows_each * gemm_.panels.offset(1) / kMultipliesPerWork;
    std::vector<Size> last_rounded(rounding_threads_, -1);  // By thread: a left factor, as below.
    parallel_for(blocks_ * gemm_.batch * panels, work_each, [&](Size begin, Size end, int thread) {
      // Neighbouring tasks with one block and item share their left factor.
      for (Size factor = begin / panels; factor * panels < end; ++factor) {
        const Size first_task = factor * panels;
        const Range some_panels{std::max<Size>(begin - first_task, 0),
                                std::min(end - first_task, panels)};
        const Range rows = part_of(gemm_.grid.rows, factor / gemm_.batch, blocks_);
        const GemmItem item = gemm_.item(factor % gemm_.batch);
        RowPointers<const float> starts;
        const auto left = std::span(starts).first(rows.size());
        point_at_grid(starts, gemm_.grid, left_(at, item.left_offset), rows);
        if (rounded_.is_present()) {
          float* pairs = rounded_(at, thread * rounded_floats_);
          if (last_rounded[thread] != factor)
            gemm_.panels.bfloat16->round_rows(left, gemm_.segments, pairs, pair_stride_);
          last_rounded[thread] = factor;
          point_at_rows(starts, rows.size(), pairs, pair_stride_);
        }
        multiply(at, left, rows, item, some_panels);
      }
    });
  }

 private:
  void multiply(Addresses at, std::span<const float* const> left, Range rows, const GemmItem& item,
                Range some_panels) const {
    const Size stride = gemm_.result_stride;
    const Size first_result = item.result_offset + rows.begin * stride;
    RowPointers<const float> residual;
    RowPointers<float> result;
    point_at_rows(result, rows.size(), result_(at, first_result), stride);
    if (residual_.is_present())
      point_at_rows(residual, rows.size(), residual_(at, first_result), stride);

    const Panels& panels = gemm_.panels;
    const float* right = right_(at, item.right_matrix * panels.floats());
    const bool is_rounded = panels.bfloat16 != nullptr;
    const auto multiply_panel = is_rounded ? panels.bfloat16->multiply : kernels_.multiply;
    for (const DepthBlock& terms : depth_blocks_) {
      const bool is_last = &terms == &depth_blocks_.back();
      for (Size panel = some_panels.begin; panel < some_panels.end; ++panel) {
        const Size column = panels.first_column(panel);
        const float* weights = right + panels.offset(panel) + terms.first_term * panels.width;
        const bool has_next = panel + 1 < panels.count();
        multiply_panel({.rows = left,
                        .segments = terms.segments,
                        .panel = weights,
                        .width = panels.width,
                        .columns = panels.columns_in(panel),
                        .out = result.data(),
                        .first_column = column,
                        .bias = bias_(at, item.bias_offset + column),
                        .residual = is_last && residual_.is_present() ? residual.data() : nullptr,
                        .activation = is_last ? gemm_.activation : Activation(),
                        .adds_to_out = terms.first_term > 0,
                        .upcoming = has_next ? weights + panels.offset(1) : nullptr});
      }
    }
  }

  const VectorKernels& kernels_;
  Gemm gemm_;
  Size blocks_;
  std::vector<DepthBlock> depth_blocks_;
  Operand<> left_;
  Operand<> right_;
  Operand<> bias_;
  Operand<> residual_;
  Operand<> result_;

  // The rest is for bfloat16.
  Size pair_stride_ = 0;
  Size rounded_floats_ = 0;  // Of one block.
  Size rounding_threads_ = 0;
  Operand<> rounded_;  // A block for each thread.
};

}  // namespace

void add_gemm(Compiler& compiler, Gemm gemm) {
  const char* name = gemm.name;
  Operands operands;
  GemmKernel kernel(compiler, std::move(gemm), operands);
  compiler.add_kernel(name, operands.places(), std::move(kernel));
}

}  // namespace stepdown::cpu
