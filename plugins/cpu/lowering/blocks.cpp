// Products and gathers of weights that are quantised in blocks. The weights stay packed. A product
// takes one of three ways:
//
//   rounded   its rows go to 8 bits, if the node allows that, and are multiplied in integers
//   direct    a few rows of floats meet the weights as those are unpacked, in registers
//   panels    many rows of floats meet a panel of weights that was unpacked for a block of them

#include "plugins/cpu/lowering/block_weights.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::cpu {
namespace {

class BlockMatMul {
 public:
  BlockMatMul(Compiler& compiler, const Group& group, const View& result, Operands& operands)
      : kernels_(*compiler.kernels()),
        activate_(group.activation != nullptr ? compiler.functions().activate : nullptr),
        activation_(activation_of(group)),
        weights_(compiler, *group.head, operands),
        threads_(compiler.threads()),
        depth_(group.head->inputs[0].shape.back()),
        columns_(result.shape().back()),
        rows_(result.layout.count() / columns_),
        padded_depth_(weights_.geometry().blocks * weights_.geometry().block),
        way_(way_for(*group.head)),
        rows_per_block_(choose_rows_per_block()),
        x_(operands.add(compiler.row_major(group.head->inputs[0]).place)),
        bias_(operands.add(bias_of(compiler, group))),
        residual_(operands.add(residual_of(compiler, group, result.layout))),
        result_(operands.add(result.place)),
        scratch_(operands.add<std::byte>(compiler.scratch(scratch_bytes()))),
        segments_(segments_of({{0, depth_}})) {}

  void operator()(Addresses at) const {
    if (way_ == kRounded) round_rows(at);
    if (way_ == kDirect) pad_rows(at);
    rows_ <= kFewBlockRows ? multiply_few_rows(at) : multiply_many_rows(at);
  }

 private:
  enum Way { kRounded, kDirect, kPanels };

  [[nodiscard]] Way way_for(const plugin::Node& node) const {
    const BlockStrips& geometry = weights_.geometry();
    const bool can_round =
        geometry.block >= RoundedRun::kTerms && geometry.bits <= kernels_.blocks.max_rounded_bits;
    if (can_round && node.attributes.integer(STEPDOWN_ATTR_ROUND_INPUT) != 0) return kRounded;
    return rows_ <= kFewBlockRows ? kDirect : kPanels;
  }

  [[nodiscard]] Size runs() const { return padded_depth_ / RoundedRun::kTerms; }
  [[nodiscard]] Size strips_per_panel() const { return kernels_.max_panel_width / kernels_.lanes; }

  [[nodiscard]] Size choose_rows_per_block() const {
    const Size row_floats =
        way_ == kRounded ? runs() * Size{sizeof(RoundedRun) / sizeof(float)} : depth_;
    const Size most = std::clamp(kRowBlockFloats / row_floats, kMinBlockRows, kMaxRows);
    const Size even = even_piece(rows_, most);
    return way_ == kRounded && even < rows_ ? round_up(even, kernels_.blocks.tile_rows) : even;
  }

  [[nodiscard]] Size panel_floats() const { return depth_ * kernels_.max_panel_width; }
  [[nodiscard]] std::uint64_t scratch_bytes() const {
    if (way_ == kRounded)
      return round_up(rows_, kernels_.blocks.tile_rows) * runs() * sizeof(RoundedRun);
    return (way_ == kDirect ? rows_ * padded_depth_ : threads_ * panel_floats()) * sizeof(float);
  }

  [[nodiscard]] RoundedRun* rounded_row(Addresses at, Size row) const {
    const Size in_tile = row % kernels_.blocks.tile_rows;
    return reinterpret_cast<RoundedRun*>(scratch_(at)) + (row - in_tile) * runs() + in_tile;
  }

  void round_rows(Addresses at) const {
    const Size tile_rows = kernels_.blocks.tile_rows;
    parallel_for(ceil_div(rows_, tile_rows), 2 * tile_rows * depth_, [&](Size begin, Size end) {
      for (Size row = begin * tile_rows; row < std::min(end * tile_rows, rows_); ++row) {
        kernels_.blocks.round_row(x_(at, row * depth_), depth_, runs(),
                                  weights_.geometry().default_zero, rounded_row(at, row));
      }
    });
  }

  void pad_rows(Addresses at) const {
    for (Size row = 0; row < rows_; ++row) {
      float* padded = reinterpret_cast<float*>(scratch_(at)) + row * padded_depth_;
      std::fill(std::copy_n(x_(at, row * depth_), depth_, padded), padded + padded_depth_, 0.0F);
    }
  }

  // The time goes on reading the weights, which is fastest in long stretches.
  void multiply_few_rows(Addresses at) const {
    const Size strips = weights_.strip_count();
    const Size bytes = columns_ * padded_depth_ * weights_.geometry().bits / 8;
    const Size tasks = std::min(strips, threads_ * ceil_div(bytes, threads_ * kBlockStretchBytes));
    parallel_for(
        tasks, kWorkPerFloatRead * bytes / Size{sizeof(float)} / tasks, [&](Size begin, Size end) {
          multiply(at, 0,
                   {part_of(strips, begin, tasks).begin, part_of(strips, end - 1, tasks).end}, 0);
        });
  }

  // A task is a block of rows and a panel's strips.
  void multiply_many_rows(Addresses at) const {
    const Size panels = ceil_div(weights_.strip_count(), strips_per_panel());
    const Size multiplies =
        (rows_per_block_ + kPanelCostInRows) * depth_ * kernels_.max_panel_width;
    parallel_for(ceil_div(rows_, rows_per_block_) * panels, multiplies / kMultipliesPerWork,
                 [&](Size begin, Size end, int thread) {
                   for (Size task = begin; task < end;) {
                     const Size first = task % panels;
                     const Size count = std::min(end - task, panels - first);
                     const Size last_strip =
                         std::min((first + count) * strips_per_panel(), weights_.strip_count());
                     multiply(at, task / panels, {first * strips_per_panel(), last_strip}, thread);
                     task += count;
                   }
                 });
  }

  void multiply(Addresses at, Size row_block, Range strips, int thread) const {
    const Size first_row = row_block * rows_per_block_;
    const BlockProduct product{.weights = weights_.strips(at),
                               .strips = strips,
                               .rows = std::min(rows_per_block_, rows_ - first_row),
                               .columns = columns_,
                               .out = result_(at, first_row * columns_),
                               .bias = bias_(at),
                               .residual = residual_(at, first_row * columns_)};
    auto* floats = reinterpret_cast<float*>(scratch_(at));
    if (way_ == kRounded) kernels_.blocks.multiply_rounded(product, rounded_row(at, first_row));
    if (way_ == kDirect) kernels_.blocks.multiply_floats(product, floats);
    if (way_ == kPanels)
      multiply_through_panels(product, x_(at, first_row * depth_),
                              floats + thread * panel_floats());
    if (activate_ == nullptr) return;

    const Size first_column = product.strips.begin * kernels_.lanes;
    const Size count = std::min(product.strips.end * kernels_.lanes, columns_) - first_column;
    for (Size row = 0; row < product.rows; ++row) {
      float* sums = product.out + row * columns_ + first_column;
      activate_(activation_, sums, sums, count);
    }
  }

  void multiply_through_panels(const BlockProduct& product, const float* x, float* panel) const {
    RowPointers<const float> left;
    RowPointers<const float> residual;
    RowPointers<float> out;
    point_at_rows(left, product.rows, x, depth_);
    point_at_rows(out, product.rows, product.out, columns_);
    if (product.residual != nullptr)
      point_at_rows(residual, product.rows, product.residual, columns_);
    for (Size first = product.strips.begin; first < product.strips.end;
         first += strips_per_panel()) {
      const Size strips = std::min(strips_per_panel(), product.strips.end - first);
      const Size width = strips * kernels_.lanes;
      for (Size i = 0; i < strips; ++i)
        kernels_.blocks.dequantise(product.weights, first + i, depth_, panel + i * kernels_.lanes,
                                   width);
      const Size column = first * kernels_.lanes;
      kernels_.multiply({.rows = std::span(left).first(product.rows),
                         .segments = segments_,
                         .panel = panel,
                         .width = width,
                         .columns = std::min(width, columns_ - column),
                         .out = out.data(),
                         .first_column = column,
                         .bias = product.bias != nullptr ? product.bias + column : nullptr,
                         .residual = product.residual != nullptr ? residual.data() : nullptr});
    }
  }

  const VectorKernels& kernels_;
  decltype(FunctionKernels::activate) activate_;  // Null if there is no activation.
  Activation activation_;
  BlockWeights weights_;
  Size threads_;
  Size depth_;
  Size columns_;
  Size rows_;
  Size padded_depth_;
  Way way_;
  Size rows_per_block_;
  Operand<> x_, bias_, residual_, result_;
  Operand<std::byte> scratch_;  // The rounded or padded rows, or each thread's panel.
  std::vector<Segment> segments_;
};

}  // namespace

std::optional<Reason> refuse_blocks(const plugin::Node& node) {
  if (node.output.type == STEPDOWN_FLOAT32) return std::nullopt;
  return plugin::unsupported(std::string(type_info(node.output.type).name), "float32");
}

View lower_block_matmul(Compiler& compiler, const Group& group) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(group.head->output.shape));
  Operands operands;
  BlockMatMul kernel(compiler, group, result, operands);
  compiler.add_kernel("block product", operands.places(), std::move(kernel));
  return result;
}

// A row is one lane of a strip. Unpacking the whole strip takes no longer than that lane alone.
View lower_block_gather(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const Size count = node.inputs[0].count();
  const Size table_rows = node.inputs[1].shape[0];
  const Size length = node.output.shape.back();
  const Size lanes = compiler.kernels()->lanes;
  const auto dequantise = compiler.kernels()->blocks.dequantise;

  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));
  Operands operands;
  const BlockWeights table(compiler, node, operands);
  const auto indices = operands.add<const Size>(int64_indices(compiler, node.inputs[0]));
  const auto strips = operands.add(compiler.scratch_floats(compiler.threads() * length * lanes));
  const auto y = operands.add(result.place);
  compiler.add_kernel("block gather", operands.places(), [=, id = node.id()](Addresses at) {
    check_indices({indices(at), static_cast<std::size_t>(count)}, table_rows, id);
    parallel_for(count, 4 * length, [&](Size begin, Size end, int thread) {
      float* strip = strips(at, thread * length * lanes);
      for (Size pick = begin; pick < end; ++pick) {
        const Size row = (*indices(at, pick) + table_rows) % table_rows;
        dequantise(table.strips(at), row / lanes, length, strip, lanes);
        for (Size i = 0; i < length; ++i)
          *y(at, pick * length + i) = strip[i * lanes + row % lanes];
      }
    });
  });
  return result;
}

}  // namespace stepdown::cpu
