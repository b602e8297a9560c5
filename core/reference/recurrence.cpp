// LSTM and GRU, one sequence and one direction at a time.

#include <cmath>

#include "core/reference/kernel.hpp"

namespace stepdown::core::reference {
namespace {

using Reals = std::vector<double>;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

class RecurrentCell {
 public:
  RecurrentCell(const Call& call, std::int64_t direction)
      : input_weights_(call.inputs[1]),
        recurrent_weights_(call.inputs[2]),
        bias_(call.inputs[3]),
        size_(call.type.shape[3]),
        first_row_(direction * call.inputs[1].shape()[1]),
        first_bias_(direction * call.inputs[3].shape()[1]) {}

  void lstm(const Reals& x, Reals& hidden, Reals& cell) const {
    const Reals before = hidden;
    for (std::int64_t i = 0; i < size_; ++i) {
      const double input = logistic(sum(0, i, x, before));
      const double output = logistic(sum(1, i, x, before));
      const double forget = logistic(sum(2, i, x, before));
      cell[i] = forget * cell[i] + input * std::tanh(sum(3, i, x, before));
      hidden[i] = output * std::tanh(cell[i]);
    }
  }

  void gru(const Reals& x, Reals& hidden, bool resets_after) const {
    const Reals before = hidden;
    Reals reset(size_);
    Reals seen = before;
    for (std::int64_t i = 0; i < size_; ++i) {
      reset[i] = logistic(sum(1, i, x, before));
      if (!resets_after) seen[i] *= reset[i];
    }
    for (std::int64_t i = 0; i < size_; ++i) {
      const double update = logistic(sum(0, i, x, before));
      const double recurrent_sum = dot(recurrent_weights_, 2, i, seen) + bias(3, i);
      const double from_input = dot(input_weights_, 2, i, x) + bias(2, i);
      const double candidate =
          std::tanh(from_input + (resets_after ? reset[i] * recurrent_sum : recurrent_sum));
      hidden[i] = (1 - update) * candidate + update * before[i];
    }
  }

 private:
  // All three are for unit `i` of a gate.
  [[nodiscard]] double dot(const Reader<double>& weights, std::int64_t gate, std::int64_t i,
                           const Reals& vector) const {
    const std::int64_t start = (first_row_ + gate * size_ + i) * std::ssize(vector);
    double total = 0;
    for (std::int64_t k = 0; k < std::ssize(vector); ++k) total += weights[start + k] * vector[k];
    return total;
  }
  [[nodiscard]] double bias(std::int64_t gate, std::int64_t i) const {
    return bias_[first_bias_ + gate * size_ + i];
  }
  [[nodiscard]] double sum(std::int64_t gate, std::int64_t i, const Reals& x,
                           const Reals& hidden) const {
    return dot(input_weights_, gate, i, x) + dot(recurrent_weights_, gate, i, hidden) +
           bias(gate, i);
  }

  Reader<double> input_weights_;
  Reader<double> recurrent_weights_;
  Reader<double> bias_;
  std::int64_t size_;
  std::int64_t first_row_;
  std::int64_t first_bias_;
};

Reals read_row(const Operand& operand, std::int64_t row) {
  const Reader<double> reader(operand);
  Reals values(operand.shape().back());
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = reader[row * std::ssize(values) + i];
  return values;
}

void run_sequence(const Call& call, std::int64_t direction, std::int64_t item) {
  const Operand& x = call.inputs[0];
  const Operand& initial = call.inputs[4];
  const bool is_lstm = call.op == STEPDOWN_OP_LSTM;
  const bool is_backwards = call.attributes.list(STEPDOWN_ATTR_BACKWARDS)[direction] != 0;
  const std::int64_t steps = x.shape()[0];
  const std::int64_t batch = x.shape()[1];
  const std::int64_t length =
      call.inputs.size() > 5 ? Reader<std::int64_t>(call.inputs[5])[item] : steps;

  // The state and the result are both [any, directions, batch, hidden].
  const auto row_of = [&](std::int64_t index) {
    return (index * call.type.shape[1] + direction) * batch + item;
  };
  const Writer<double> result(call);
  const auto write = [&](std::int64_t index, const Reals& values) {
    for (std::int64_t i = 0; i < std::ssize(values); ++i)
      result.set(row_of(index) * std::ssize(values) + i, values[i]);
  };

  const RecurrentCell step(call, direction);
  Reals hidden = read_row(initial, row_of(0));
  Reals cell = is_lstm ? read_row(initial, row_of(1)) : Reals();
  for (std::int64_t i = 0; i < steps; ++i) {
    const std::int64_t time = is_backwards ? steps - 1 - i : i;
    if (time >= length) {
      write(time, Reals(hidden.size(), 0));
      continue;
    }
    const Reals features = read_row(x, time * batch + item);
    if (is_lstm) {
      step.lstm(features, hidden, cell);
    } else {
      step.gru(features, hidden, call.attributes.integer(STEPDOWN_ATTR_RESET_AFTER) != 0);
    }
    write(time, hidden);
  }
  write(steps, hidden);
  if (is_lstm) write(steps + 1, cell);
}

}  // namespace

void recur(const Call& call) {
  for (std::int64_t direction = 0; direction < call.type.shape[1]; ++direction) {
    for (std::int64_t item = 0; item < call.type.shape[2]; ++item)
      run_sequence(call, direction, item);
  }
}

}  // namespace stepdown::core::reference
