// What a step of an LSTM or a GRU does after its products. A thread has one hidden unit of one
// sequence in one direction.
#pragma once

#include "plugins/cuda/kernels/elementwise.cuh"

namespace stepdown::cuda {
namespace {

__device__ __forceinline__ void recur(const Recurrence& p) {
  const Index size = p.hidden.value;
  for_each(p.count, [&](Index n) {
    Index direction = n;
    const Index unit = p.hidden.take(direction);
    const Index item = p.batch.take(direction);
    const bool is_backwards = (p.backwards >> direction & 1U) != 0;
    const Index time = is_backwards ? p.steps - 1 - p.step : p.step;

    const Index row_floats = (p.phase == Recurrence::kLstm ? 4 : 3) * size;
    const Index input_row = (direction * p.steps + time) * p.batch.value + item;
    const float* from_input = p.from_input + input_row * row_floats + unit;
    const float* from_state = p.from_state + (direction * p.batch.value + item) * row_floats + unit;
    const float* bias = p.bias + direction * 4 * size + unit;
    const auto gate = [&](Index j) {
      return from_input[j * size] + from_state[j * size] + bias[j * size];
    };
    float& hidden = p.result[p.steps * p.count + n];
    if (p.phase == Recurrence::kGruReset) {
      p.let_through[n] = sigmoid(gate(1)) * hidden;
      return;
    }

    float& output = p.result[time * p.count + n];
    if (p.lengths != nullptr && time >= p.lengths[item]) {
      output = 0;
      return;
    }
    if (p.phase == Recurrence::kLstm) {
      float& cell = p.result[(p.steps + 1) * p.count + n];
      cell = sigmoid(gate(2)) * cell + sigmoid(gate(0)) * std::tanh(gate(3));
      hidden = sigmoid(gate(1)) * std::tanh(cell);
    } else {
      const float reset = p.resets_after ? sigmoid(gate(1)) : 1;
      const float recurrent_sum = reset * (from_state[2 * size] + bias[3 * size]);
      const float candidate = std::tanh(from_input[2 * size] + bias[2 * size] + recurrent_sum);
      hidden = candidate + sigmoid(gate(0)) * (hidden - candidate);
    }
    output = hidden;
  });
}

}  // namespace
}  // namespace stepdown::cuda
