// The kernel knows no zero point for the weights, so that is taken off afterwards:
// sum((x - zx) * (w - zw)) is sum((x - zx) * w) - zw * sum(x - zx).

#include "plugins/cpu/lowering/quantised_gates.hpp"

#include <numeric>

namespace stepdown::cpu {
namespace {

// The columns that are finished at once. They are whole tasks of the kernel for any vectors.
constexpr Size kGateColumns = 2 * kMaxPanelWidth;
constexpr std::array<float, kGateColumns> kNoGateBias{};

// As DynamicQuantizeLinear chooses it.
Quantisation covering(Extremes extremes) {
  const float low = std::min(extremes.least, 0.0F);
  const float high = std::max(extremes.largest, 0.0F);
  const float scale = high == low ? 1 : (high - low) / UINT8_MAX;
  // A NaN stays in the scale, and so reaches the sums.
  const float zero_point = std::rint(0 - low / scale);
  const bool is_a_byte = zero_point >= 0 && zero_point <= UINT8_MAX;
  return {scale, is_a_byte ? static_cast<std::int32_t>(zero_point) : 0, /*is_signed=*/false};
}

}  // namespace

QuantisedGates::QuantisedGates(Compiler& compiler, const plugin::Node& node, Size threads,
                               Size max_rows, Operands& operands)
    : kernels_(compiler.kernels()->integers),
      functions_(compiler.functions()),
      finish_(auxiliary_kernels(compiler.kernels()).finish_gate_sums),
      directions_(node.inputs[1].shape[0]),
      max_rows_(max_rows),
      input_weights_{
          {*compiler.kernels(), node.inputs[1].shape[1], node.inputs[1].shape[2]}, 0, {}},
      state_weights_{
          {*compiler.kernels(), node.inputs[2].shape[1], node.inputs[2].shape[2]}, 1, {}},
      row_bytes_(round_up(std::max(input_weights_.strips.depth, state_weights_.strips.depth),
                          kCacheLineBytes)) {
  for (Weights* each : {&input_weights_, &state_weights_}) {
    const plugin::Value& plain = node.inputs[1 + each->number];
    each->packed =
        operands.add<const std::uint8_t>(compiler.packed(plain, each->strips.packing(directions_)));
  }
  x_ = operands.add<const std::uint8_t>(compiler.row_major(node.inputs[0]).place);
  x_scale_ = operands.add(compiler.view(node.inputs[5]).place);
  x_zero_ = operands.add<const std::uint8_t>(compiler.view(node.inputs[6]).place);
  scales_ = operands.add(compiler.row_major(node.inputs[7]).place);
  zeros_ = operands.add(compiler.row_major(node.inputs[8]).place);

  const Size rows = threads * max_rows;
  prepared_ = operands.add<IntegerRow>(compiler.scratch(rows * sizeof(IntegerRow)));
  row_sums_ = operands.add(compiler.scratch_floats(rows));
  row_memory_ = IntegerRowMemory(compiler, operands, rows, row_bytes_);
  rounded_state_ = operands.add<std::uint8_t>(compiler.scratch(threads * row_bytes_));
}

void QuantisedGates::multiply_inputs(const Site& site, std::span<const Size> rows,
                                     const float* bias, float* out, Size stride) const {
  const Size depth = input_weights_.strips.depth;
  const Quantisation given{*x_scale_(site.at), *x_zero_(site.at), /*is_signed=*/false};
  for (Size i = 0; i < std::ssize(rows); ++i)
    prepare(site, i, {x_(site.at, rows[i] * depth), static_cast<std::size_t>(depth)},
            given.zero_point);
  multiply(site, input_weights_, {std::ssize(rows), given, bias, out, stride});
}

void QuantisedGates::multiply_state(const Site& site, const float* hidden, const float* addend,
                                    float* out) const {
  const Size depth = state_weights_.strips.depth;
  const Quantisation chosen = covering(functions_.extremes(hidden, depth));
  std::uint8_t* bytes = rounded_state_(site.at, site.thread * row_bytes_);
  functions_.quantize(hidden, bytes, depth, chosen);
  prepare(site, 0, {bytes, static_cast<std::size_t>(depth)}, chosen.zero_point);
  multiply(site, state_weights_, {1, chosen, addend, out, 0});
}

void QuantisedGates::prepare(const Site& site, Size row, std::span<const std::uint8_t> bytes,
                             std::int32_t zero_point) const {
  const Size slot = site.thread * max_rows_ + row;
  IntegerRow prepared = row_memory_.room_for(site.at, slot);
  kernels_.prepare_row(bytes.data(), std::ssize(bytes), zero_point, prepared);
  *prepared_(site.at, slot) = prepared;
  const Size sum = std::accumulate(bytes.begin(), bytes.end(), Size{0});
  *row_sums_(site.at, slot) = static_cast<float>(sum - zero_point * std::ssize(bytes));
}

void QuantisedGates::multiply(const Site& site, const Weights& weights, const Rows& rows) const {
  const Strips& strips = weights.strips;
  const Size work_each =
      (rows.count + kPanelCostInRows) * strips.words * kGateColumns / kMultipliesPerWork;
  parallel_for(ceil_div(strips.columns, kGateColumns), work_each, [&](Size begin, Size end) {
    for (Size column = begin * kGateColumns; column < end * kGateColumns; column += kGateColumns)
      multiply_columns(site, weights, rows,
                       {column, std::min(column + kGateColumns, strips.columns)});
  });
}

void QuantisedGates::multiply_columns(const Site& site, const Weights& weights, const Rows& rows,
                                      Range columns) const {
  const Strips& strips = weights.strips;
  const Size first =
      (weights.number * directions_ + site.direction) * strips.columns + columns.begin;
  const Size slot = site.thread * max_rows_;
  const Size matrix_start = site.direction * strips.bytes();
  kernels_.multiply(
      {.rows = {prepared_(site.at, slot), prepared_(site.at, slot + rows.count)},
       .words = strips.words,
       .zero_point = rows.quantisation.zero_point,
       .strips = weights.packed(site.at, matrix_start + strips.offset_of(columns.begin)),
       .strip_bytes = strips.bytes_each,
       .columns = columns.size(),
       .scale = scales_(site.at, first),
       .bias = kNoGateBias.data(),
       .residual = nullptr,
       .out = rows.out + columns.begin,
       .out_stride = rows.stride});

  for (Size row = 0; row < rows.count; ++row) {
    finish_({.sums = rows.out + row * rows.stride + columns.begin,
             .count = columns.size(),
             .scales = scales_(site.at, first),
             .zeros = zeros_(site.at, first),
             .addends = rows.addend + columns.begin,
             .row_sum = *row_sums_(site.at, slot + row),
             .row_scale = rows.quantisation.scale});
  }
}

}  // namespace stepdown::cpu
