// LSTM, in float32 or quantised, and GRU. A task is one direction of a few sequences, since those
// never meet. It takes the inputs of many steps in one product, and then does those steps one by
// one, each with a product of the state. The state lies where the op's result has the last one, and
// is updated in place.

#include <algorithm>

#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/panels.hpp"
#include "plugins/cpu/lowering/quantised_gates.hpp"

namespace stepdown::cpu {
namespace {

// A run can be cancelled only between kernels, so a long sequence gets several.
constexpr Size kStepsPerKernel = 384;
// The rows of one product, whether those are sequences, steps or both.
constexpr Size kRecurrentRows = kMinBlockRows;
// A row of sums has room for four gates. A GRU's fourth is what its candidate recalls.
constexpr Size kGateSlots = 4;

// A matrix for each direction and gate.
struct GateWeights {
  GateWeights(Compiler& compiler, const plugin::Value& value, Size hidden, Operands& operands)
      : panels(*compiler.kernels(), value.shape[2], hidden),
        segments(segments_of({{0, panels.depth}})),
        gates(value.shape[1] / hidden) {
    const Packing packing =
        panels.packing({.matrices = {{value.shape[0] * gates, hidden * panels.depth}},
                        .terms = {{panels.depth, 1}},
                        .column_step = panels.depth});
    packed = operands.add(compiler.packed(value, packing));
  }

  Panels panels;
  std::vector<Segment> segments;
  Size gates;
  Operand<> packed;
};

// out[r] = rows[r] x weights + bias + addend[r], for some gates. The last three start at the first
// of those, and bias and addend may be null.
struct GateProduct {
  const GateWeights& weights;
  Size direction;
  Range gates;
  std::span<const float* const> rows;
  float* const* out;
  const float* bias = nullptr;
  const float* const* addend = nullptr;
  // Weights that overrun the cache are read from the end that the last step left in it.
  bool is_reversed = false;
};

class RecurrentKernel {
 public:
  RecurrentKernel(Compiler& compiler, const plugin::Node& node, Place result, Operands& operands)
      : kernels_(*compiler.kernels()),
        activate_(compiler.functions().activate),
        is_lstm_(node.op != STEPDOWN_OP_GRU),
        resets_after_(!is_lstm_ && node.attributes.integer(STEPDOWN_ATTR_RESET_AFTER) != 0),
        backwards_(node.attributes.list(STEPDOWN_ATTR_BACKWARDS)),
        steps_(node.inputs[0].shape[0]),
        batch_(node.inputs[0].shape[1]),
        features_(node.inputs[0].shape[2]),
        hidden_(node.output.shape[3]),
        blocks_(count_blocks(compiler.threads())) {
    const Size threads = std::min<Size>(compiler.threads(), directions() * blocks_);
    const bool is_quantised = node.op == STEPDOWN_OP_QUANTIZED_LSTM;
    if (is_quantised) {
      quantised_ =
          std::make_unique<QuantisedGates>(compiler, node, threads, input_rows(), operands);
    } else {
      input_weights_ = std::make_unique<GateWeights>(compiler, node.inputs[1], hidden_, operands);
      recurrent_weights_ =
          std::make_unique<GateWeights>(compiler, node.inputs[2], hidden_, operands);
      x_ = operands.add(compiler.row_major(node.inputs[0]).place);
    }
    bias_ = operands.add(compiler.row_major(node.inputs[3]).place);
    const std::size_t required_inputs = is_quantised ? 9 : 5;
    if (node.inputs.size() > required_inputs)
      lengths_ = operands.add<std::int32_t>(compiler.row_major(node.inputs.back()).place);
    workspaces_ = operands.add(compiler.scratch_floats(threads * workspace_floats()));
    result_ = operands.add(result);
  }

  // `steps` count from wherever a direction starts.
  void run(Addresses at, Range steps) const {
    const Size weights = (features_ + hidden_) * hidden_;
    const Size work_each = steps.size() * ceil_div(batch_, blocks_) * weights;
    parallel_for(directions() * blocks_, work_each, [&](Size begin, Size end, int thread) {
      for (Size index = begin; index < end; ++index) {
        const Task task{at, thread, index / blocks_, part_of(batch_, index % blocks_, blocks_),
                        workspaces_(at, thread * workspace_floats())};
        const Size stride = kRecurrentRows / task.items.size();
        for (Size step = steps.begin; step < steps.end; step += stride)
          run_steps(task, {step, std::min(step + stride, steps.end)});
      }
    });
  }

 private:
  struct Task {
    Addresses at;
    int thread;
    Size direction;
    Range items;
    float* workspace;  // A row of sums for each item, and then one for each step's input of each.
  };

  [[nodiscard]] Size directions() const { return std::ssize(backwards_); }
  [[nodiscard]] Size sums_stride() const { return odd_cache_lines(kGateSlots * hidden_); }
  [[nodiscard]] Size input_rows() const {
    return std::min(kRecurrentRows, ceil_div(batch_, blocks_) * steps_);
  }
  [[nodiscard]] Size workspace_floats() const {
    return (ceil_div(batch_, blocks_) + input_rows()) * sums_stride();
  }

  // Of sequences. Each reads all the weights, so there are only as many as the threads need.
  [[nodiscard]] Size count_blocks(int threads) const {
    const Size for_threads = std::min(ceil_div(threads, directions()), batch_);
    return std::max(ceil_div(batch_, kRecurrentRows), for_threads);
  }

  [[nodiscard]] Size time_of(const Task& task, Size step) const {
    return backwards_[task.direction] != 0 ? steps_ - 1 - step : step;
  }

  // Row `steps_` is the hidden state, and the next one the cell.
  [[nodiscard]] float* result_row(const Task& task, Size row, Size item) const {
    return result_(task.at, ((row * directions() + task.direction) * batch_ + item) * hidden_);
  }

  [[nodiscard]] const float* bias_from(const Task& task, Size gate) const {
    return bias_(task.at, (task.direction * kGateSlots + gate) * hidden_);
  }

  void run_steps(const Task& task, Range steps) const {
    const Size items = task.items.size();
    const Size count = steps.size() * items;
    std::array<Size, kRecurrentRows> rows_of_x;
    for (Size row = 0; row < count; ++row) {
      const Size time = time_of(task, steps.begin + row / items);
      rows_of_x[row] = time * batch_ + task.items.begin + row % items;
    }
    RowPointers<float> projected;
    point_at_rows(projected, count, task.workspace + items * sums_stride(), sums_stride());
    multiply_inputs(task, std::span(rows_of_x).first(count), projected.data());
    for (Size i = 0; i < steps.size(); ++i) run_step(task, steps.begin + i, &projected[i * items]);
  }

  void multiply_inputs(const Task& task, std::span<const Size> rows_of_x, float* const* out) const {
    if (quantised_) {
      return quantised_->multiply_inputs({task.at, task.thread, task.direction}, rows_of_x,
                                         bias_from(task, 0), out[0], sums_stride());
    }
    RowPointers<const float> inputs;
    for (std::size_t i = 0; i < rows_of_x.size(); ++i)
      inputs[i] = x_(task.at, rows_of_x[i] * features_);
    multiply(task.at, {.weights = *input_weights_,
                       .direction = task.direction,
                       .gates = {0, input_weights_->gates},
                       .rows = std::span(inputs).first(rows_of_x.size()),
                       .out = out,
                       .bias = bias_from(task, 0)});
  }

  void multiply_state(const Task& task, Size step, float* const* from_input,
                      float* const* sums) const {
    const Size items = task.items.size();
    RowPointers<const float> hidden;
    point_at_rows(hidden, items, result_row(task, steps_, task.items.begin), hidden_);
    if (quantised_) {
      for (Size i = 0; i < items; ++i)
        quantised_->multiply_state({task.at, task.thread, task.direction}, hidden[i], from_input[i],
                                   sums[i]);
      return;
    }
    multiply(task.at, {.weights = *recurrent_weights_,
                       .direction = task.direction,
                       .gates = {0, is_lstm_ ? 4 : 2},
                       .rows = std::span(hidden).first(items),
                       .out = sums,
                       .addend = from_input,
                       .is_reversed = step % 2 != 0});
  }

  // `from_input` has a row for each item.
  void run_step(const Task& task, Size step, float* const* from_input) const {
    const Size items = task.items.size();
    RowPointers<float> sums;
    point_at_rows(sums, items, task.workspace, sums_stride());
    multiply_state(task, step, from_input, sums.data());
    for (Size i = 0; i < items; ++i)
      activate_({Activation::kSigmoid}, sums[i], sums[i], (is_lstm_ ? 3 : 2) * hidden_);
    if (!is_lstm_) recall_for_candidate(task);

    const Size time = time_of(task, step);
    for (Size i = 0; i < items; ++i) {
      const Size item = task.items.begin + i;
      float* state = result_row(task, steps_, item);
      float* output = result_row(task, time, item);
      if (lengths_.is_present() && time >= *lengths_(task.at, item)) {
        std::fill_n(output, hidden_, 0.0F);
        continue;
      }
      if (is_lstm_) {
        finish_lstm(sums[i], state, result_row(task, steps_ + 1, item));
      } else {
        finish_gru(sums[i], from_input[i], state);
      }
      std::copy_n(state, hidden_, output);
    }
  }

  void finish_lstm(float* sums, float* hidden, float* cell) const {
    const float* input = sums;
    const float* output = sums + hidden_;
    const float* forget = sums + 2 * hidden_;
    float* candidate = sums + 3 * hidden_;
    activate_({Activation::kTanh}, candidate, candidate, hidden_);
    for (Size i = 0; i < hidden_; ++i) cell[i] = forget[i] * cell[i] + input[i] * candidate[i];
    activate_({Activation::kTanh}, cell, hidden, hidden_);
    for (Size i = 0; i < hidden_; ++i) hidden[i] *= output[i];
  }

  // Fills the fourth slot. If the reset comes first, the third holds the state that it lets
  // through.
  void recall_for_candidate(const Task& task) const {
    const Size items = task.items.size();
    RowPointers<const float> seen;
    RowPointers<float> recurrent_sum;
    point_at_rows(seen, items, result_row(task, steps_, task.items.begin), hidden_);
    point_at_rows(recurrent_sum, items, task.workspace + 3 * hidden_, sums_stride());
    for (Size item = 0; item < items && !resets_after_; ++item) {
      const float* reset = task.workspace + item * sums_stride() + hidden_;
      float* let_through = task.workspace + item * sums_stride() + 2 * hidden_;
      for (Size i = 0; i < hidden_; ++i) let_through[i] = reset[i] * seen[item][i];
      seen[item] = let_through;
    }
    multiply(task.at, {.weights = *recurrent_weights_,
                       .direction = task.direction,
                       .gates = {2, 3},
                       .rows = std::span(seen).first(items),
                       .out = recurrent_sum.data(),
                       .bias = bias_from(task, 3)});
  }

  void finish_gru(float* sums, const float* from_input, float* hidden) const {
    const float* update = sums;
    const float* reset = sums + hidden_;
    float* candidate = sums + 3 * hidden_;
    for (Size i = 0; i < hidden_ && resets_after_; ++i) candidate[i] *= reset[i];
    for (Size i = 0; i < hidden_; ++i) candidate[i] += from_input[2 * hidden_ + i];
    activate_({Activation::kTanh}, candidate, candidate, hidden_);
    for (Size i = 0; i < hidden_; ++i)
      hidden[i] = candidate[i] + update[i] * (hidden[i] - candidate[i]);
  }

  // A piece is some panels of one gate. If there is only one task, the threads share the pieces.
  void multiply(Addresses at, const GateProduct& product) const {
    const Panels& panels = product.weights.panels;
    const Size rows = std::ssize(product.rows);
    const Size panels_each = rows == 1 ? panels.for_one_row(kernels_) : 1;
    const Size pieces_per_gate = ceil_div(panels.count(), panels_each);
    const Size work_each =
        (rows + kPanelCostInRows) * panels.offset(panels_each) / kMultipliesPerWork;
    parallel_for(product.gates.size() * pieces_per_gate, work_each, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        const Size piece = product.is_reversed ? begin + end - 1 - i : i;
        multiply_piece(at, product, piece / pieces_per_gate, piece % pieces_per_gate * panels_each,
                       panels_each);
      }
    });
  }

  // `gate` counts from the product's first.
  void multiply_piece(Addresses at, const GateProduct& product, Size gate, Size first_panel,
                      Size panel_count) const {
    const GateWeights& weights = product.weights;
    const Panels& panels = weights.panels;
    const Size matrix = product.direction * weights.gates + product.gates.begin + gate;
    const float* packed = weights.packed(at, matrix * panels.floats() + panels.offset(first_panel));
    const Size column = gate * hidden_ + panels.first_column(first_panel);
    const Size columns =
        std::min(panel_count * panels.width, hidden_ - panels.first_column(first_panel));
    const float* bias = product.bias != nullptr ? product.bias + column : nullptr;
    if (product.rows.size() == 1) {
      kernels_.multiply_row(
          {.row = product.rows[0],
           .depth = panels.depth,
           .panels = packed,
           .width = panels.width,
           .columns = columns,
           .out = product.out[0] + column,
           .bias = bias,
           .residual = product.addend != nullptr ? product.addend[0] + column : nullptr});
      return;
    }
    kernels_.multiply({.rows = product.rows,
                       .segments = weights.segments,
                       .panel = packed,
                       .width = panels.width,
                       .columns = columns,
                       .out = product.out,
                       .first_column = column,
                       .bias = bias,
                       .residual = product.addend});
  }

  const VectorKernels& kernels_;
  decltype(FunctionKernels::activate) activate_;
  bool is_lstm_;
  bool resets_after_;
  Shape backwards_;
  Size steps_;
  Size batch_;
  Size features_;
  Size hidden_;
  Size blocks_;
  // Either the first is there, or the other two are.
  std::unique_ptr<QuantisedGates> quantised_;
  std::unique_ptr<GateWeights> input_weights_;
  std::unique_ptr<GateWeights> recurrent_weights_;
  Operand<> x_;
  Operand<> bias_;
  Operand<std::int32_t> lengths_;
  Operand<> workspaces_;  // One for each thread.
  Operand<> result_;
};

}  // namespace

std::optional<Reason> refuse_quantised_lstm(const plugin::Node& node) {
  return refuse_long_sums(std::max(node.inputs[1].shape[1], node.inputs[2].shape[1]));
}

View lower_recurrent(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const plugin::Value& initial_state = node.inputs[4];
  const Size steps = node.inputs[0].shape[0];
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));
  compiler.copy(compiler.view(initial_state), result.part({steps}, initial_state.shape));

  Operands operands;
  const auto kernel =
      std::make_shared<const RecurrentKernel>(compiler, node, result.place, operands);
  const char* name = node.op == STEPDOWN_OP_GRU ? "gru" : "lstm";
  for (Size first = 0; first < steps; first += kStepsPerKernel) {
    const Range some{first, std::min(first + kStepsPerKernel, steps)};
    compiler.add_kernel(name, operands.places(), [=](Addresses at) { kernel->run(at, some); });
  }
  return result;
}

}  // namespace stepdown::cpu
