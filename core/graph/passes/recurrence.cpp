#include "core/graph/passes/recurrence.hpp"

#include "core/base/limits.hpp"
#include "core/graph/algebra.hpp"

namespace stepdown::core {
namespace {

// One direction of a layer. The inputs of all its steps take one product.
class Direction {
 public:
  Direction(const RecurrentLayer& layer, std::int64_t index)
      : layer_(layer),
        index_(index),
        hidden_size_(layer.recurrent_weights.shape()[2]),
        recurrence_(at(layer.recurrent_weights, index)),
        bias_(at(layer.bias, index)) {
    if (layer.peepholes) peepholes_ = at(layer.peepholes, index);
    if (layer.kind != RecurrentLayer::kGru) return;
    recurrence_of_candidate_ = gate_rows(recurrence_, 2);
    recurrence_ = gate_rows(recurrence_, 0, 2);
    candidate_bias_ = gate_rows(bias_, 3);
    bias_ = gate_rows(bias_, 0, 3);
  }

  // [steps + states, 1, batch, hidden]
  [[nodiscard]] Value run() const {
    const bool has_cell = layer_.kind == RecurrentLayer::kLstm;
    const std::int64_t steps = layer_.x.shape()[0];
    const std::int64_t batch = layer_.x.shape()[1];
    const Value rows = reshape(layer_.x, {steps * batch, layer_.x.shape()[2]});
    const Value projected = matmul(rows, at(layer_.input_weights, index_), false, true) + bias_;
    const Value lengths = layer_.lengths ? reshape(layer_.lengths, {batch, 1}) : Value();
    State state{at(at(layer_.state, 0), index_),
                has_cell ? at(at(layer_.state, 1), index_) : Value()};

    std::vector<Value> results(static_cast<std::size_t>(steps));
    for (std::int64_t i = 0; i < steps; ++i) {
      const std::int64_t time = layer_.backwards[index_] != 0 ? steps - 1 - i : i;
      const State next = step(slice_axis(projected, 0, time * batch, batch), state);
      if (!lengths) {
        results[time] = next.hidden;
        state = next;
        continue;
      }
      // Past its end, a sequence gives zeros and keeps its state.
      const Value is_live = less(scalar_like(lengths, static_cast<double>(time)), lengths);
      results[time] = where(is_live, next.hidden, scalar_like(next.hidden, 0));
      state.hidden = where(is_live, next.hidden, state.hidden);
      if (has_cell) state.cell = where(is_live, next.cell, state.cell);
    }
    results.push_back(state.hidden);
    if (has_cell) results.push_back(state.cell);
    return reshape(concat(results, 0), {std::ssize(results), 1, batch, hidden_size_});
  }

 private:
  struct State {
    Value hidden;
    Value cell{};  // Only an LSTM has one.
  };

  // x[index]
  static Value at(Value x, std::int64_t index) {
    return reshape(slice_axis(x, 0, index, 1), {x.shape().begin() + 1, x.shape().end()});
  }

  // Some gates' part of the weights or biases, and of the sums.
  [[nodiscard]] Value gate_rows(Value x, std::int64_t first, std::int64_t count = 1) const {
    return slice_axis(x, 0, first * hidden_size_, count * hidden_size_);
  }
  [[nodiscard]] Value gate_columns(Value x, std::int64_t first, std::int64_t count = 1) const {
    return slice_axis(x, 1, first * hidden_size_, count * hidden_size_);
  }

  [[nodiscard]] Value activated(RecurrentLayer::Role role, Value x) const {
    if (layer_.activation) return layer_.activation(index_, role, x);
    const bool is_sigmoid = role == RecurrentLayer::kGates && layer_.kind != RecurrentLayer::kRnn;
    return apply(is_sigmoid ? STEPDOWN_OP_SIGMOID : STEPDOWN_OP_TANH, x);
  }

  [[nodiscard]] State step(Value from_input, const State& state) const {
    const Value from_state = matmul(state.hidden, recurrence_, false, true);
    switch (layer_.kind) {
      case RecurrentLayer::kRnn:
        return {activated(RecurrentLayer::kGates, from_state + from_input)};
      case RecurrentLayer::kGru: return {gru_step(from_input, from_state, state.hidden)};
      default: return lstm_step(from_state + from_input, state.cell);
    }
  }

  // The gates are update, reset and candidate.
  [[nodiscard]] Value gru_step(Value from_input, Value from_state, Value hidden) const {
    const Value gates =
        activated(RecurrentLayer::kGates, from_state + gate_columns(from_input, 0, 2));
    const Value update = gate_columns(gates, 0);
    const Value reset = gate_columns(gates, 1);
    const Value seen = layer_.resets_after ? hidden : reset * hidden;
    Value recurrent_sum = matmul(seen, recurrence_of_candidate_, false, true) + candidate_bias_;
    if (layer_.resets_after) recurrent_sum = reset * recurrent_sum;
    const Value candidate =
        activated(RecurrentLayer::kCandidate, recurrent_sum + gate_columns(from_input, 2));
    return candidate + update * (hidden - candidate);
  }

  // The gates are input, output, forget and candidate. Through a peephole, a gate sees the cell.
  [[nodiscard]] State lstm_step(Value sums, Value cell) const {
    const Value gates =
        peepholes_ ? Value() : activated(RecurrentLayer::kGates, gate_columns(sums, 0, 3));
    const auto gate = [&](std::int64_t which, Value seen) {
      if (gates) return gate_columns(gates, which);
      const Value sum = gate_columns(sums, which) + gate_rows(peepholes_, which) * seen;
      return activated(RecurrentLayer::kGates, sum);
    };
    const Value input = gate(0, cell);
    const Value forget =
        layer_.couples_input_and_forget ? scalar_like(input, 1) - input : gate(2, cell);
    const Value kept = forget * cell;
    const Value next_cell =
        kept + input * activated(RecurrentLayer::kCandidate, gate_columns(sums, 3));
    const Value output = gate(1, next_cell);
    return {output * activated(RecurrentLayer::kCell, next_cell), next_cell};
  }

  const RecurrentLayer& layer_;
  std::int64_t index_;
  std::int64_t hidden_size_;
  Value recurrence_;
  Value bias_;
  Value recurrence_of_candidate_;  // These two are a GRU's.
  Value candidate_bias_;
  Value peepholes_;
};

}  // namespace

Value unrolled(const RecurrentLayer& layer) {
  check_count(layer.x.shape()[0], kMaxNodes, "steps of a recurrent layer to spell out");
  std::vector<Value> directions;
  directions.reserve(layer.backwards.size());
  for (std::int64_t index = 0; index < std::ssize(layer.backwards); ++index)
    directions.push_back(Direction(layer, index).run());
  return concat(directions, 1);
}

Value decompose_quantized_lstm(Value value) {
  const Value x = value.input(0);
  const Value bias = value.input(3);
  const Value state = value.input(4);
  const Value x_scale = value.input(5);
  const Value x_zero = value.input(6);
  const Value scales = value.input(7);
  const Value zeros = value.input(8);
  const auto real_weights = [&](std::int64_t number) {
    const auto of_rows = [&](Value both) {
      return moved_axis(slice_axis(both, 0, number, 1), 0, 2);
    };
    const Value bytes = transpose(value.input(1 + number), {0, 2, 1});
    const Value centred = cast(bytes, STEPDOWN_FLOAT32) - of_rows(zeros);
    return centred * of_rows(scales);
  };

  Builder& builder = value.builder();
  std::vector<Value> operands{builder.emit(STEPDOWN_OP_DEQUANTIZE, {x, x_scale, x_zero}),
                              real_weights(0), real_weights(1), bias, state};
  if (value.input_count() > 9) operands.push_back(value.input(9));
  return builder.emit(STEPDOWN_OP_LSTM, operands, value.attributes());
}

Value decompose_recurrent(Value value) {
  const bool is_gru = value.op() == STEPDOWN_OP_GRU;
  const Attributes& attributes = value.attributes();
  const Value result =
      unrolled({.kind = is_gru ? RecurrentLayer::kGru : RecurrentLayer::kLstm,
                .x = widened(value.input(0)),
                .input_weights = widened(value.input(1)),
                .recurrent_weights = widened(value.input(2)),
                .bias = widened(value.input(3)),
                .state = widened(value.input(4)),
                .lengths = value.input_count() > 5 ? value.input(5) : Value(),
                .backwards = attributes.list(STEPDOWN_ATTR_BACKWARDS),
                .resets_after = is_gru && attributes.integer(STEPDOWN_ATTR_RESET_AFTER) != 0});
  return cast(result, value.type());
}

}  // namespace stepdown::core
