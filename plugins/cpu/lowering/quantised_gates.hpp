// The two products of a QUANTIZED_LSTM, by the kernel of quantised layers.
#pragma once

#include "plugins/cpu/lowering/integer_rows.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/strips.hpp"

namespace stepdown::cpu {

class QuantisedGates {
 public:
  // Each of `threads` has room for `max_rows` rows of the input at once.
  QuantisedGates(Compiler& compiler, const plugin::Node& node, Size threads, Size max_rows,
                 Operands& operands);

  // What one thread is working on.
  struct Site {
    Addresses at;
    int thread;
    Size direction;
  };

  // out[i] = x[rows[i]] x w + bias, where the rows of `out` are `stride` apart.
  void multiply_inputs(const Site& site, std::span<const Size> rows, const float* bias, float* out,
                       Size stride) const;
  // out = h x r + addend, for one sequence. It rounds h to 8 bits.
  void multiply_state(const Site& site, const float* hidden, const float* addend, float* out) const;

 private:
  // Those of the input, or those of the state.
  struct Weights {
    Strips strips;
    Size number;  // Among the scales and the zero points.
    Operand<const std::uint8_t> packed;
  };

  struct Rows {
    Size count;
    Quantisation quantisation;
    const float* addend;  // The same for all.
    float* out;
    Size stride;
  };

  void prepare(const Site& site, Size row, std::span<const std::uint8_t> bytes,
               std::int32_t zero_point) const;
  void multiply(const Site& site, const Weights& weights, const Rows& rows) const;
  void multiply_columns(const Site& site, const Weights& weights, const Rows& rows,
                        Range columns) const;

  const IntegerKernels& kernels_;
  FunctionKernels functions_;
  decltype(AuxiliaryKernels::finish_gate_sums) finish_;
  Size directions_;
  Size max_rows_;
  Weights input_weights_;
  Weights state_weights_;
  Size row_bytes_;  // Of the longer kind of row, in whole vectors.
  Operand<const std::uint8_t> x_;
  Operand<> x_scale_;
  Operand<const std::uint8_t> x_zero_;
  Operand<> scales_;
  Operand<> zeros_;
  Operand<IntegerRow> prepared_;  // The rest is scratch, with a part for each thread.
  Operand<> row_sums_;
  IntegerRowMemory row_memory_;
  Operand<std::uint8_t> rounded_state_;
};

}  // namespace stepdown::cpu
