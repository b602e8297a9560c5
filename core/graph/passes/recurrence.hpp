// Recurrent layers, spelt out step by step. These are the parts of LSTM and GRU, and the only form
// of the layers that have no op: plain RNNs, and those with peepholes or other activations.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// The operands are as stepdown/ops.h has them for LSTM and GRU.
struct RecurrentLayer {
  enum Kind { kRnn, kGru, kLstm };
  // What an activation is applied to. A plain RNN has only gates.
  enum Role { kGates, kCandidate, kCell };
  using Activation = std::function<Value(std::int64_t direction, Role role, Value x)>;

  Kind kind;
  Value x;
  Value input_weights;
  Value recurrent_weights;
  Value bias;
  Value state;
  Value lengths{};  // May be empty.
  Shape backwards{};
  bool resets_after = false;

  // The ops have none of these.
  Activation activation{};  // In place of the usual sigmoid and tanh.
  Value peepholes{};        // [directions, 3 * hidden]
  bool couples_input_and_forget = false;
};

Value unrolled(const RecurrentLayer& layer);

// Of an LSTM or a GRU.
Value decompose_recurrent(Value value);
Value decompose_quantized_lstm(Value value);

}  // namespace stepdown::core
