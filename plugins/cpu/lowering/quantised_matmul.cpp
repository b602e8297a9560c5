// Quantised dense layers. The rows are first put into the form that the kernel reads. Then a task
// is a block of rows times a few strips of weights, as in gemm.cpp.

#include <algorithm>

#include "plugins/cpu/kernels/tuning.hpp"
#include "plugins/cpu/lowering/integer_rows.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/strips.hpp"

namespace stepdown::cpu {
namespace {

class QuantisedMatMulKernel {
 public:
  QuantisedMatMulKernel(Compiler& compiler, const Group& group, const View& result,
                        Operands& operands)
      : kernels_(compiler.kernels()->integers),
        activate_(group.activation != nullptr ? compiler.functions().activate : nullptr),
        activation_(activation_of(group)),
        strips_(*compiler.kernels(), group.head->inputs[1].shape[0],
                group.head->inputs[1].shape[1]),
        rows_(group.head->output.count() / strips_.columns),
        blocks_(ceil_div(rows_, std::max(kRowBlockFloats / strips_.words, kMinBlockRows))) {
    const std::vector<plugin::Value>& inputs = group.head->inputs;
    x_ = operands.add<std::uint8_t>(compiler.row_major(inputs[0]).place);
    weights_ = operands.add<std::uint8_t>(compiler.packed(inputs[1], strips_.packing()));
    zero_point_ = operands.add<std::uint8_t>(compiler.view(inputs[2]).place);
    scale_ = operands.add(compiler.row_major(inputs[3]).place);
    bias_ = operands.add(compiler.row_major(inputs[4]).place);
    residual_ = operands.add(residual_of(compiler, group, result.layout));
    left_ = operands.add<IntegerRow>(compiler.scratch(rows_ * sizeof(IntegerRow)));
    row_memory_ = IntegerRowMemory(compiler, operands, rows_, row_bytes());
    result_ = operands.add(result.place);
  }

  void operator()(Addresses at) const {
    parallel_for(rows_, strips_.words, [&](Size begin, Size end) {
      for (Size row = begin; row < end; ++row) {
        IntegerRow prepared = row_memory_.room_for(at, row);
        kernels_.prepare_row(x_(at, row * strips_.depth), strips_.depth, *zero_point_(at),
                             prepared);
        *left_(at, row) = prepared;
      }
    });

    const Size task_columns = kRowVectors * strips_.lanes;
    const Size tasks_per_block = ceil_div(strips_.columns, task_columns);
    const Size rows_each = rows_ / blocks_ + kPanelCostInRows;
    const Size work_each = rows_each * strips_.words * task_columns / kMultipliesPerWork;
    parallel_for(blocks_ * tasks_per_block, work_each, [&](Size begin, Size end) {
      for (Size task = begin; task < end; ++task) {
        const Size column = task % tasks_per_block * task_columns;
        multiply(at, part_of(rows_, task / tasks_per_block, blocks_),
                 {column, std::min(column + task_columns, strips_.columns)});
      }
    });
  }

 private:
  [[nodiscard]] Size row_bytes() const { return round_up(strips_.depth, kCacheLineBytes); }

  void multiply(Addresses at, Range rows, Range columns) const {
    const Size corner = rows.begin * strips_.columns + columns.begin;
    kernels_.multiply({.rows = {left_(at, rows.begin), left_(at, rows.end)},
                       .words = strips_.words,
                       .zero_point = *zero_point_(at),
                       .strips = weights_(at, strips_.offset_of(columns.begin)),
                       .strip_bytes = strips_.bytes_each,
                       .columns = columns.size(),
                       .scale = scale_(at, columns.begin),
                       .bias = bias_(at, columns.begin),
                       .residual = residual_(at, corner),
                       .out = result_(at, corner),
                       .out_stride = strips_.columns});
    for (Size row = 0; activate_ != nullptr && row < rows.size(); ++row) {
      float* sums = result_(at, corner + row * strips_.columns);
      activate_(activation_, sums, sums, columns.size());
    }
  }

  const IntegerKernels& kernels_;
  decltype(FunctionKernels::activate) activate_;  // Null without an activation.
  Activation activation_;
  Strips strips_;
  Size rows_;
  Size blocks_;
  Operand<std::uint8_t> x_;
  Operand<std::uint8_t> weights_;
  Operand<std::uint8_t> zero_point_;
  Operand<> scale_;
  Operand<> bias_;
  Operand<> residual_;
  Operand<IntegerRow> left_;  // These two are scratch.
  IntegerRowMemory row_memory_;
  Operand<> result_;
};

}  // namespace

std::optional<Reason> refuse_quantised_matmul(const plugin::Node& node) {
  const plugin::Value& weights = node.inputs[1];
  if (weights.constant == 0)
    return plugin::unsupported("weights that are computed", "constant ones");
  return refuse_long_sums(weights.shape[0]);
}

View lower_quantised_matmul(Compiler& compiler, const Group& group) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(group.head->output.shape));
  Operands operands;
  const QuantisedMatMulKernel kernel(compiler, group, result, operands);
  compiler.add_kernel("integer product", operands.places(), kernel);
  return result;
}

}  // namespace stepdown::cpu
