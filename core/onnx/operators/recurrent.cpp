// Recurrent layers, unrolled. The inputs of all the steps take one product.

#include <algorithm>
#include <cmath>

#include "core/base/errors.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

// A layer's activations, which take their alphas and betas from two lists in turn.
class Activations {
 public:
  Activations(const Context& in, const std::vector<std::string>& defaults, Size directions)
      : limit_(in.real("clip", HUGE_VAL)) {
    const auto* names = in.find<std::vector<std::string>>("activations");
    std::array<std::size_t, 2> taken{};
    const auto next = [&](std::size_t list, double otherwise) {
      const auto* values =
          in.find<std::vector<float>>(list == 0 ? "activation_alpha" : "activation_beta");
      return values != nullptr && taken.at(list) < values->size() ? (*values)[taken.at(list)++]
                                                                  : otherwise;
    };
    for (std::size_t i = 0; i < defaults.size() * directions; ++i) {
      const std::string name = normalised(
          names != nullptr && i < names->size() ? (*names)[i] : defaults[i % defaults.size()]);
      const auto* kind = std::ranges::find(kKinds, name, &Kind::name);
      if (kind == std::end(kKinds)) fail_invalid("It names an unknown activation.", name);
      all_.push_back({kind->name, kind->apply, std::isnan(kind->alpha) ? 0 : next(0, kind->alpha),
                      std::isnan(kind->beta) ? 0 : next(1, kind->beta)});
    }
  }

  Value operator()(std::size_t index, Value x, bool clips = true) const {
    const Kind& kind = all_[index];
    return kind.apply(clips && std::isfinite(limit_) ? clip(x, -limit_, limit_) : x, kind.alpha,
                      kind.beta);
  }

 private:
  struct Kind {
    std::string_view name;
    Value (*apply)(Value x, double alpha, double beta);
    double alpha = NAN;
    double beta = NAN;
  };

  template <Op op>
  static Value plain(Value x, double /*alpha*/, double /*beta*/) {
    return apply(op, x);
  }
  template <Op op>
  static Value sloped(Value x, double alpha, double /*beta*/) {
    return x.builder().emit(op, {x}, {{STEPDOWN_ATTR_ALPHA, {}, alpha}});
  }

  static const Kind kKinds[11];

  double limit_;
  std::vector<Kind> all_;
};

constexpr Activations::Kind Activations::kKinds[] = {
    {"relu", plain<STEPDOWN_OP_RELU>},
    {"tanh", plain<STEPDOWN_OP_TANH>},
    {"sigmoid", plain<STEPDOWN_OP_SIGMOID>},
    {"softplus", plain<STEPDOWN_OP_SOFTPLUS>},
    {"leakyrelu", sloped<STEPDOWN_OP_LEAKY_RELU>, 0.01},
    {"elu", sloped<STEPDOWN_OP_ELU>, 1},
    {"affine", [](Value x, double a, double b) { return x * a + b; }, 1, 0},
    {"scaledtanh", [](Value x, double a, double b) { return apply(STEPDOWN_OP_TANH, x * b) * a; },
     1, 1},
    {"hardsigmoid", [](Value x, double a, double b) { return clip(x * a + b, 0, 1); }, 0.2, 0.5},
    {"softsign", [](Value x, double, double) { return x / (apply(STEPDOWN_OP_ABS, x) + 1); }},
    {"thresholdedrelu",
     [](Value x, double a, double) {
       return where(less(scalar_like(x, a), x), x, scalar_like(x, 0));
     },
     1},
};

// The kinds of layer, by their count of gates.
constexpr Size kRnn = 1;
constexpr Size kGru = 3;
constexpr Size kLstm = 4;

// Of each direction.
Size count_activations(Size gates) { return std::max<Size>(gates - 1, 1); }

// The first three are required. Those with directions have them as their first axis.
struct LayerInputs {
  explicit LayerInputs(const Context& in)
      : x(in[0]),
        input_weights(in[1]),
        recurrent_weights(in[2]),
        bias(in[3]),
        lengths(in[4]),
        initial_hidden(in[5]),
        initial_cell(in[6]),
        peepholes(in[7]) {}

  Value x;
  Value input_weights;
  Value recurrent_weights;
  Value bias;  // That of the input's product, then that of the recurrent one.
  Value lengths;
  Value initial_hidden;
  Value initial_cell;
  Value peepholes;
};

// One direction of a layer.
class Direction {
 public:
  Direction(const Context& in, Size gates, Size index, const Activations& functions)
      : in_(in),
        inputs_(in),
        gates_(gates),
        index_(index),
        hidden_size_(inputs_.recurrent_weights.shape()[2]),
        functions_(functions),
        recurrence_(of_this_direction(inputs_.recurrent_weights)) {
    if (gates == kLstm && inputs_.peepholes) peepholes_ = of_this_direction(inputs_.peepholes);
    if (gates == kGru) {
      recurrence_of_candidate_ = gate_rows(recurrence_, 2);
      recurrence_ = gate_rows(recurrence_, 0, 2);
    }
  }

  // All the hidden states, the last one, and the last cell. `x` is [steps, batch, features].
  Results run(Value x, bool backwards) {
    const Size steps = x.shape()[0];
    const Size batch = x.shape()[1];
    const Value zeros = filled(in_.builder(), {x.type(), {batch, hidden_size_}}, 0);
    const Value projected = project(reshape(x, {steps * batch, x.shape()[2]}));
    State state{initial_state(inputs_.initial_hidden, zeros),
                initial_state(inputs_.initial_cell, zeros)};
    const Value lengths = inputs_.lengths ? reshape(inputs_.lengths, {batch, 1}) : Value();

    Results outputs(static_cast<std::size_t>(steps));
    for (Size i = 0; i < steps; ++i) {
      const Size time = backwards ? steps - 1 - i : i;
      const State next = step(slice_axis(projected, 0, time * batch, batch), state);
      if (!lengths) {
        outputs[time] = next.hidden;
        state = next;
        continue;
      }
      // Past its end, a sequence gives zeros and keeps its state.
      const Value is_live = less(scalar_like(lengths, static_cast<double>(time)), lengths);
      outputs[time] = where(is_live, next.hidden, zeros);
      state = {where(is_live, next.hidden, state.hidden), where(is_live, next.cell, state.cell)};
    }
    return {reshape(concat(outputs, 0), {steps, 1, batch, hidden_size_}),
            unsqueezed(state.hidden, 0), unsqueezed(state.cell, 0)};
  }

 private:
  struct State {
    Value hidden;
    Value cell;  // Only an LSTM changes it.
  };

  [[nodiscard]] Value of_this_direction(Value both) const {
    within(both.rank() > 0 ? both.shape()[0] : 0, index_ + 1, 2, "count of directions");
    return reshape(slice_axis(both, 0, index_, 1), {both.shape().begin() + 1, both.shape().end()});
  }

  // Some gates' part of the weights or biases, and of the sums.
  [[nodiscard]] Value gate_rows(Value x, Size first, Size count = 1) const {
    return slice_axis(x, 0, first * hidden_size_, count * hidden_size_);
  }
  [[nodiscard]] Value gate_columns(Value x, Size first, Size count = 1) const {
    return slice_axis(x, 1, first * hidden_size_, count * hidden_size_);
  }

  [[nodiscard]] Value activated(std::size_t which, Value x, bool clips = true) const {
    return functions_(index_ * count_activations(gates_) + which, x, clips);
  }

  [[nodiscard]] Value initial_state(Value given, Value zeros) const {
    if (!given) return zeros;
    require_rank(given, 3, 3);
    const Value state = of_this_direction(in_.flag("layout") ? moved_axis(given, 1, 0) : given);
    require_shape(state, zeros.shape(), "Its initial state");
    return state;
  }

  // The input's share of each gate, with both biases. But a GRU that resets after its product keeps
  // the candidate's recurrent bias for that.
  Value project(Value rows) {
    const Value sums = matmul(rows, of_this_direction(inputs_.input_weights), false, true);
    if (!inputs_.bias) return sums;
    const Value biases = of_this_direction(inputs_.bias);
    Value recurrent_bias = gate_rows(biases, gates_, gates_);
    if (gates_ == kGru && in_.flag("linear_before_reset")) {
      candidate_bias_ = gate_rows(recurrent_bias, 2);
      recurrent_bias =
          pad(gate_rows(recurrent_bias, 0, 2), {0}, {hidden_size_}, scalar_like(biases, 0));
    }
    return sums + (gate_rows(biases, 0, gates_) + recurrent_bias);
  }

  [[nodiscard]] State step(Value from_input, const State& state) const {
    const Value from_state = matmul(state.hidden, recurrence_, false, true);
    if (gates_ == kRnn) return {activated(0, from_state + from_input), state.cell};
    if (gates_ == kGru) return {gru_step(from_input, from_state, state.hidden), state.cell};
    return lstm_step(from_state + from_input, state.cell);
  }

  // The gates are update, reset and candidate.
  [[nodiscard]] Value gru_step(Value from_input, Value from_state, Value hidden) const {
    const Value gates = activated(0, from_state + gate_columns(from_input, 0, 2));
    const Value reset = gate_columns(gates, 1);
    const bool resets_after = in_.flag("linear_before_reset");
    Value recalled =
        matmul(resets_after ? hidden : reset * hidden, recurrence_of_candidate_, false, true);
    recalled = plus(recalled, candidate_bias_);
    if (resets_after) recalled = reset * recalled;
    const Value candidate = activated(1, recalled + gate_columns(from_input, 2));
    const Value update = gate_columns(gates, 0);
    return candidate + update * (hidden - candidate);
  }

  // The gates are input, output, forget and candidate. Through a peephole, a gate sees the cell.
  [[nodiscard]] State lstm_step(Value sums, Value cell) const {
    const Value gates = peepholes_ ? Value() : activated(0, gate_columns(sums, 0, 3));
    const auto gate = [&](Size which, Value seen) {
      if (gates) return gate_columns(gates, which);
      return activated(0, gate_columns(sums, which) + gate_rows(peepholes_, which) * seen);
    };
    const Value input = gate(0, cell);
    const Value forget = in_.flag("input_forget") ? scalar_like(input, 1) - input : gate(2, cell);
    const Value kept = forget * cell;
    const Value next_cell = kept + input * activated(1, gate_columns(sums, 3));
    return {gate(1, next_cell) * activated(2, next_cell, /*clips=*/false), next_cell};
  }

  const Context& in_;
  LayerInputs inputs_;
  Size gates_;
  Size index_;
  Size hidden_size_;
  const Activations& functions_;
  Value recurrence_;
  Value recurrence_of_candidate_;  // These two are a GRU's.
  Value candidate_bias_;
  Value peepholes_;
};

template <Size Gates>
Results layer(const Context& in) {
  const LayerInputs inputs(in);
  for (const Value& required : {inputs.x, inputs.input_weights, inputs.recurrent_weights})
    require_rank(required, 3, 3);
  const bool batch_first = in.flag("layout");
  const Value x = batch_first ? moved_axis(inputs.x, 1, 0) : inputs.x;
  const std::string_view way = in.choice("direction", {"forward", "reverse", "bidirectional"});
  const Size directions = way == "bidirectional" ? 2 : 1;
  const Size hidden = inputs.recurrent_weights.shape()[2];
  within(x.shape()[0], 1, kMaxNodes, "count of steps");
  require_shape(inputs.input_weights, {directions, Gates * hidden, x.shape()[2]},
                "Its matrix for the input");
  require_shape(inputs.recurrent_weights, {directions, Gates * hidden, hidden},
                "Its matrix for the state");
  if (inputs.bias) require_shape(inputs.bias, {directions, 2 * Gates * hidden}, "Its bias");
  if (inputs.peepholes)
    require_shape(inputs.peepholes, {directions, 3 * hidden}, "Its peephole weight");

  std::vector<std::string> defaults(count_activations(Gates), "Tanh");
  if (Gates != kRnn) defaults[0] = "Sigmoid";
  const Activations functions(in, defaults, directions);
  Results results = Direction(in, Gates, 0, functions).run(x, way == "reverse");
  const Results back =
      directions == 2 ? Direction(in, Gates, 1, functions).run(x, true) : Results();
  for (std::size_t i = 0; i < results.size(); ++i) {
    // Only the first result has an axis of steps before those of the directions and the batch.
    const std::size_t direction_axis = i == 0 ? 1 : 0;
    if (!back.empty()) results[i] = concat({results[i], back[i]}, direction_axis);
    if (batch_first) results[i] = moved_axis(results[i], direction_axis + 1, 0);
  }
  return results;
}

constexpr Operator kRecurrentOperators[] = {
    {"GRU", 3, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset",
     in_float32<layer<kGru>>},
    {"LSTM", 3, 8,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
     in_float32<layer<kLstm>>},
    {"RNN", 3, 6, "activation_alpha activation_beta activations clip direction hidden_size layout",
     in_float32<layer<kRnn>>},
};

}  // namespace

std::span<const Operator> recurrent_operators() { return kRecurrentOperators; }

}  // namespace stepdown::core::onnx
