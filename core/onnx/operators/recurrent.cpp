// Recurrent layers. The usual LSTM and GRU are ops, and all others are spelt out step by step.

#include <algorithm>
#include <cmath>

#include "core/base/errors.hpp"
#include "core/base/text.hpp"
#include "core/graph/passes/recurrence.hpp"
#include "core/onnx/quantised.hpp"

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
      are_usual_ = are_usual_ && name == normalised(defaults[i % defaults.size()]);
      all_.push_back({kind->name, kind->apply, std::isnan(kind->alpha) ? 0 : next(0, kind->alpha),
                      std::isnan(kind->beta) ? 0 : next(1, kind->beta)});
    }
  }

  // The defaults, without clipping.
  [[nodiscard]] bool are_usual() const { return are_usual_ && !std::isfinite(limit_); }

  Value operator()(std::size_t index, Value x, bool clips) const {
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
  bool are_usual_ = true;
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

Size gate_count(RecurrentLayer::Kind kind) {
  if (kind == RecurrentLayer::kRnn) return 1;
  return kind == RecurrentLayer::kGru ? 3 : 4;
}

// For one direction, in the order of RecurrentLayer::Role.
std::vector<std::string> default_activations(RecurrentLayer::Kind kind) {
  if (kind == RecurrentLayer::kRnn) return {"Tanh"};
  if (kind == RecurrentLayer::kGru) return {"Sigmoid", "Tanh"};
  return {"Sigmoid", "Tanh", "Tanh"};
}

// The two biases of each gate add up. But a GRU's candidate keeps its recurrent one apart.
Value combined_bias(const LayerInputs& inputs, RecurrentLayer::Kind kind, Size directions) {
  const Size hidden = inputs.recurrent_weights.shape()[2];
  const Size rows = gate_count(kind) * hidden;
  const Value both = inputs.bias
                         ? inputs.bias
                         : filled(inputs.x.builder(), {inputs.x.type(), {directions, 2 * rows}}, 0);
  require_shape(both, {directions, 2 * rows}, "Its bias");
  const Size summed = kind == RecurrentLayer::kGru ? 2 * hidden : rows;
  const Value sums = slice_axis(both, 1, 0, summed) + slice_axis(both, 1, rows, summed);
  if (summed == rows) return sums;
  return concat(
      {sums, slice_axis(both, 1, summed, hidden), slice_axis(both, 1, rows + summed, hidden)}, 1);
}

// [1 or 2, directions, batch, hidden]. `each` is the type of h, and of c.
Value initial_state(const Context& in, RecurrentLayer::Kind kind, const TensorType& each) {
  const auto or_zeros = [&](Value given) {
    if (!given) return unsqueezed(filled(in.builder(), each, 0), 0);
    require_rank(given, 3, 3);
    const Value state = in.flag("layout") ? moved_axis(given, 1, 0) : given;
    require_shape(state, each.shape, "Its initial state");
    return unsqueezed(state, 0);
  };
  const LayerInputs inputs(in);
  const Value hidden = or_zeros(inputs.initial_hidden);
  return kind == RecurrentLayer::kLstm ? concat({hidden, or_zeros(inputs.initial_cell)}, 0)
                                       : hidden;
}

RecurrentLayer read_layer(const Context& in, RecurrentLayer::Kind kind) {
  const LayerInputs inputs(in);
  for (const Value& required : {inputs.x, inputs.input_weights, inputs.recurrent_weights})
    require_rank(required, 3, 3);
  const Value x = in.flag("layout") ? moved_axis(inputs.x, 1, 0) : inputs.x;
  const std::string_view way = in.choice("direction", {"forward", "reverse", "bidirectional"});
  const Shape backwards = way == "bidirectional" ? Shape{0, 1} : Shape{way == "reverse" ? 1 : 0};
  const Size directions = std::ssize(backwards);
  const Size batch = x.shape()[1];
  const Size hidden = inputs.recurrent_weights.shape()[2];
  require_shape(inputs.input_weights, {directions, gate_count(kind) * hidden, x.shape()[2]},
                "Its matrix for the input");
  require_shape(inputs.recurrent_weights, {directions, gate_count(kind) * hidden, hidden},
                "Its matrix for the state");
  if (inputs.peepholes)
    require_shape(inputs.peepholes, {directions, 3 * hidden}, "Its peephole weight");
  if (inputs.lengths && inputs.lengths.count() != batch)
    require_shape(inputs.lengths, {batch}, "Its list of lengths");

  return {
      .kind = kind,
      .x = x,
      .input_weights = inputs.input_weights,
      .recurrent_weights = inputs.recurrent_weights,
      .bias = combined_bias(inputs, kind, directions),
      .state = initial_state(in, kind, {x.type(), {directions, batch, hidden}}),
      .lengths = inputs.lengths ? cast(reshape(inputs.lengths, {batch}), STEPDOWN_INT32) : Value(),
      .backwards = backwards,
      .resets_after = in.flag("linear_before_reset"),
      .peepholes = inputs.peepholes,
      .couples_input_and_forget = in.flag("input_forget")};
}

Value as_one_op(const RecurrentLayer& layer) {
  std::vector<Value> operands{layer.x, layer.input_weights, layer.recurrent_weights, layer.bias,
                              layer.state};
  if (layer.lengths) operands.push_back(layer.lengths);
  Attributes attributes{{STEPDOWN_ATTR_BACKWARDS, layer.backwards}};
  const bool is_gru = layer.kind == RecurrentLayer::kGru;
  if (is_gru) attributes.set({STEPDOWN_ATTR_RESET_AFTER, {layer.resets_after ? 1 : 0}});
  return layer.x.builder().emit(is_gru ? STEPDOWN_OP_GRU : STEPDOWN_OP_LSTM, operands, attributes);
}

Value as_quantised_op(const RecurrentLayer& layer, const QuantisedLstmInputs& given) {
  std::vector<Value> operands{given.x.values, given.input_weights, given.recurrent_weights,
                              layer.bias,     layer.state,         given.x.scale,
                              given.x.zero,   given.scales,        given.zeros};
  if (layer.lengths) operands.push_back(layer.lengths);
  return layer.x.builder().emit(STEPDOWN_OP_QUANTIZED_LSTM, operands,
                                {{STEPDOWN_ATTR_BACKWARDS, layer.backwards}});
}

// h after each step, and then the last state. `quantised` may be null.
Value run_layer(const Context& in, RecurrentLayer layer, const QuantisedLstmInputs* quantised) {
  const std::vector<std::string> defaults = default_activations(layer.kind);
  const Size functions_each = std::ssize(defaults);
  const Activations functions(in, defaults, std::ssize(layer.backwards));
  if (layer.x.shape()[0] == 0) return layer.state;

  const bool has_an_op = layer.kind != RecurrentLayer::kRnn && functions.are_usual() &&
                         !layer.peepholes && !layer.couples_input_and_forget;
  if (has_an_op)
    return quantised != nullptr ? as_quantised_op(layer, *quantised) : as_one_op(layer);
  layer.activation = [&](Size direction, RecurrentLayer::Role role, Value x) {
    return functions(direction * functions_each + role, x, /*clips=*/role != RecurrentLayer::kCell);
  };
  return unrolled(layer);
}

Results results_of_layer(const Context& in, RecurrentLayer::Kind kind,
                         const QuantisedLstmInputs* quantised) {
  const RecurrentLayer read = read_layer(in, kind);
  const Value all = run_layer(in, read, quantised);
  const Size steps = read.x.shape()[0];
  const Shape each{all.shape().begin() + 1, all.shape().end()};

  Results results{slice_axis(all, 0, 0, steps)};
  for (Size row = steps; row < all.shape()[0]; ++row)
    results.push_back(reshape(slice_axis(all, 0, row, 1), each));
  if (!in.flag("layout")) return results;
  for (Value& result : results) result = moved_axis(result, result.rank() - 2, 0);
  return results;
}

template <RecurrentLayer::Kind Kind>
Results layer(const Context& in) {
  return results_of_layer(in, Kind, nullptr);
}

constexpr Operator kRecurrentOperators[] = {
    {"GRU", 3, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset",
     in_float32<layer<RecurrentLayer::kGru>>},
    {"LSTM", 3, 8,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
     in_float32<layer<RecurrentLayer::kLstm>>},
    {"RNN", 3, 6, "activation_alpha activation_beta activations clip direction hidden_size layout",
     in_float32<layer<RecurrentLayer::kRnn>>},
};

}  // namespace

Results quantised_lstm(const Context& in, const QuantisedLstmInputs& quantised) {
  return results_of_layer(in, RecurrentLayer::kLstm, &quantised);
}

std::span<const Operator> recurrent_operators() { return kRecurrentOperators; }

}  // namespace stepdown::core::onnx
