// LSTM and GRU. One product takes the inputs of all the steps. Then each step is a product of the
// state and one kernel, for both directions at once; a GRU that resets first needs two of each. The
// state lies where the op's result has the last one, and is updated in place.

#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

// For each direction: [rows, depth] times the transpose of `columns` rows of its weights.
Product product_with(const Shape& weights, Index rows, Index columns, Index left_batch_stride) {
  const Index gate_rows = weights[1];
  const Index depth = weights[2];
  return {.type = STEPDOWN_FLOAT32,
          .rows = rows,
          .columns = columns,
          .depth = depth,
          .batch = weights[0],
          .a = {depth, left_batch_stride},
          .b = {depth, gate_rows * depth, /*transposed=*/true},
          .c = {gate_rows, rows * gate_rows}};
}

// Enqueues all the steps.
struct StepLoop {
  // The order of its views. The last may be absent.
  enum Operand {
    kWorkspace,
    kWeights,
    kFromInput,
    kFromState,
    kBias,
    kLetThrough,
    kResult,
    kLengths
  };

  const Gpu& gpu;
  const Blas& blas;
  Recurrence parameters;
  bool has_lengths;
  Product of_state;
  std::optional<Product> of_candidate;  // For a GRU that resets first.

  void operator()(const Queue& queue, std::span<const Address> at) const {
    const auto floats = [&](Operand operand) { return reinterpret_cast<float*>(at[operand]); };
    Recurrence p = parameters;
    p.from_input = floats(kFromInput);
    p.from_state = floats(kFromState);
    p.bias = floats(kBias);
    p.let_through = floats(kLetThrough);
    p.result = floats(kResult);
    if (has_lengths) p.lengths = reinterpret_cast<const std::int32_t*>(at[kLengths]);

    constexpr Index kWidth = sizeof(float);
    const Index size = p.hidden.value;
    Address state = at[kResult] + p.steps * p.count * kWidth;
    for (; p.step < p.steps; ++p.step) {
      blas.multiply(queue, of_state, state, at[kWeights], at[kFromState], at[kWorkspace]);
      if (of_candidate) {
        Recurrence reset = p;
        reset.phase = Recurrence::kGruReset;
        gpu.launch(queue, Kernel::recur_f32, p.count, &reset);
        blas.multiply(queue, *of_candidate, at[kLetThrough],
                      at[kWeights] + 2 * size * size * kWidth, at[kFromState] + 2 * size * kWidth,
                      at[kWorkspace]);
      }
      gpu.launch(queue, Kernel::recur_f32, p.count, &p);
    }
  }
};

Recurrence parameters_of(const Node& node) {
  const Shape& shape = node.output.shape;
  const bool is_lstm = node.op == STEPDOWN_OP_LSTM;
  Recurrence p{.phase = is_lstm ? Recurrence::kLstm : Recurrence::kGru,
               .resets_after = !is_lstm && node.attributes.integer(STEPDOWN_ATTR_RESET_AFTER) != 0,
               .steps = node.inputs[0].shape[0],
               .count = shape[1] * shape[2] * shape[3],
               .batch = Divisor::of(shape[2]),
               .hidden = Divisor::of(shape[3])};
  const Shape& backwards = node.attributes.list(STEPDOWN_ATTR_BACKWARDS);
  for (std::size_t direction = 0; direction < backwards.size(); ++direction)
    p.backwards |= (backwards[direction] != 0 ? 1U : 0U) << direction;
  return p;
}

}  // namespace

View lower_recurrent(Builder& builder, const Node& node) {
  const Value& input_weights = node.inputs[1];
  const Value& recurrent_weights = node.inputs[2];
  const Value& initial_state = node.inputs[4];
  const Recurrence p = parameters_of(node);
  const Index directions = input_weights.shape[0];
  const Index gate_rows = input_weights.shape[1];
  const Index batch = p.batch.value;
  const Index size = p.hidden.value;

  const View from_input =
      builder.allocate(STEPDOWN_FLOAT32, {directions, p.steps * batch, gate_rows});
  const View x = builder.row_major(node.inputs[0]);
  builder.multiply(product_with(input_weights.shape, p.steps * batch, gate_rows, 0), x,
                   builder.row_major(input_weights), from_input);
  View result = builder.allocate(STEPDOWN_FLOAT32, node.output.shape);
  copy(builder, builder.view(initial_state), result.part({p.steps, 0, 0, 0}, initial_state.shape));

  const auto of_gates = [&](Index gates) {
    return product_with(recurrent_weights.shape, batch, gates * size, batch * size);
  };
  const bool resets_first = p.phase == Recurrence::kGru && !p.resets_after;
  const StepLoop loop{.gpu = builder.gpu(),
                      .blas = builder.blas(),
                      .parameters = p,
                      .has_lengths = node.inputs.size() > 5,
                      .of_state = of_gates(resets_first ? 2 : gate_rows / size),
                      .of_candidate = resets_first ? std::optional(of_gates(1)) : std::nullopt};
  Views views{builder.workspace(builder.blas().workspace_bytes()),
              builder.row_major(recurrent_weights),
              from_input,
              builder.allocate(STEPDOWN_FLOAT32, {directions, batch, gate_rows}),
              builder.row_major(node.inputs[3]),
              builder.allocate(STEPDOWN_FLOAT32, {p.count}),
              result};
  if (loop.has_lengths) views.push_back(builder.row_major(node.inputs[5]));
  builder.add(node.op == STEPDOWN_OP_LSTM ? "lstm" : "gru", views, loop,
              p.steps * (resets_first ? 4 : 2));
  return result;
}

}  // namespace stepdown::cuda
