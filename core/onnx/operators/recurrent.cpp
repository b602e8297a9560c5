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

// One direction of a layer with 1, 3 or 4 gates.
class Direction {
 public:
  Direction(const Context& in, Size gates, Size index, const Activations& functions)
      : in_(in),
        gates_(gates),
        index_(index),
        hidden_(in[2].shape()[2]),
        functions_(functions),
        recurrence_(own(in[2])) {
    if (gates == 4 && in[7]) peepholes_ = own(in[7]);
    if (gates == 3) recurrence_of_candidate_ = part(recurrence_, 2);
    if (gates == 3) recurrence_ = part(recurrence_, 0, 2);
  }

  // All the hidden states, the last one, and the last cell.
  Results run(Value x, bool backwards) {
    const Size steps = x.shape()[0];
    const Size batch = x.shape()[1];
    const Value zeros = filled(in_.builder(), {x.type(), {batch, hidden_}}, 0);
    const Value projected = project(reshape(x, {steps * batch, x.shape()[2]}));
    std::array<Value, 2> state{zeros, zeros};
    for (std::size_t i = 0; i < state.size(); ++i) {
      if (!in_[5 + i]) continue;
      require_rank(in_[5 + i], 3, 3);
      state.at(i) = own(in_.flag("layout") ? moved_axis(in_[5 + i], 1, 0) : in_[5 + i]);
      require_shape(state.at(i), zeros.shape(), "Its initial state");
    }
    const Value lengths = in_[4] ? reshape(in_[4], {batch, 1}) : Value();
    Results states(static_cast<std::size_t>(steps));
    for (Size i = 0; i < steps; ++i) {
      const Size time = backwards ? steps - 1 - i : i;
      const std::array<Value, 2> next =
          step(slice_axis(projected, 0, time * batch, batch), state[0], state[1]);
      const Value is_live =
          lengths ? less(scalar_like(lengths, static_cast<double>(time)), lengths) : Value();
      states[time] = is_live ? where(is_live, next[0], zeros) : next[0];
      state = is_live
                  ? std::array{where(is_live, next[0], state[0]), where(is_live, next[1], state[1])}
                  : next;
    }
    return {reshape(concat(states, 0), {steps, 1, batch, hidden_}), unsqueezed(state[0], 0),
            unsqueezed(state[1], 0)};
  }

 private:
  [[nodiscard]] Value own(Value both) const {
    within(both.rank() > 0 ? both.shape()[0] : 0, index_ + 1, 2, "count of directions");
    return reshape(slice_axis(both, 0, index_, 1), {both.shape().begin() + 1, both.shape().end()});
  }
  [[nodiscard]] Value part(Value x, Size first, Size count = 1, std::size_t axis = 0) const {
    return slice_axis(x, axis, first * hidden_, count * hidden_);
  }
  [[nodiscard]] Value activated(std::size_t which, Value x, bool clips = true) const {
    return functions_(index_ * std::max<Size>(gates_ - 1, 1) + which, x, clips);
  }

  Value project(Value rows) {
    const Value sums = matmul(rows, own(in_[1]), false, true);
    if (!in_[3]) return sums;
    Value second = part(own(in_[3]), gates_, gates_);
    if (gates_ == 3 && in_.flag("linear_before_reset")) {
      inner_bias_ = part(second, 2);
      second = pad(part(second, 0, 2), {0}, {hidden_}, scalar_like(second, 0));
    }
    return sums + (part(own(in_[3]), 0, gates_) + second);
  }

  [[nodiscard]] std::array<Value, 2> step(Value given, Value h, Value cell) const {
    const Value recalled = matmul(h, recurrence_, false, true);
    if (gates_ == 1) return {activated(0, recalled + given), cell};
    return gates_ == 3 ? std::array{gated_unit(given, recalled, h), cell}
                       : memory(recalled + given, cell);
  }

  // The gates are update, reset and candidate.
  [[nodiscard]] Value gated_unit(Value given, Value recalled, Value h) const {
    const Value gates = activated(0, recalled + part(given, 0, 2, 1));
    const Value reset = part(gates, 1, 1, 1);
    const bool is_after = in_.flag("linear_before_reset");
    Value inner = matmul(is_after ? h : reset * h, recurrence_of_candidate_, false, true);
    if (inner_bias_) inner = inner + inner_bias_;
    const Value candidate = activated(1, (is_after ? reset * inner : inner) + part(given, 2, 1, 1));
    return candidate + part(gates, 0, 1, 1) * (h - candidate);
  }

  // The gates are input, output, forget and candidate.
  [[nodiscard]] std::array<Value, 2> memory(Value sums, Value cell) const {
    const Value gates = peepholes_ ? Value() : activated(0, part(sums, 0, 3, 1));
    const auto gate = [&](Size which, Value seen) {
      return gates ? part(gates, which, 1, 1)
                   : activated(0, part(sums, which, 1, 1) + part(peepholes_, which) * seen);
    };
    const Value input = gate(0, cell);
    const Value forget = in_.flag("input_forget") ? scalar_like(input, 1) - input : gate(2, cell);
    const Value kept = forget * cell;
    const Value next = kept + input * activated(1, part(sums, 3, 1, 1));
    return {gate(1, next) * activated(2, next, false), next};
  }

  const Context& in_;
  Size gates_;
  Size index_;
  Size hidden_;
  const Activations& functions_;
  Value recurrence_, recurrence_of_candidate_, inner_bias_, peepholes_;
};

template <Size Gates>
Results layer(const Context& in) {
  for (const std::size_t input : {0, 1, 2}) require_rank(in[input], 3, 3);
  const bool batch_first = in.flag("layout");
  const Value x = batch_first ? moved_axis(in[0], 1, 0) : in[0];
  const std::string_view way = in.choice("direction", {"forward", "reverse", "bidirectional"});
  const Size directions = way == "bidirectional" ? 2 : 1;
  const Size hidden = in[2].shape()[2];
  within(x.shape()[0], 1, kMaxNodes, "count of steps");
  require_shape(in[1], {directions, Gates * hidden, x.shape()[2]}, "Its matrix for the input");
  require_shape(in[2], {directions, Gates * hidden, hidden}, "Its matrix for the state");
  if (in[3]) require_shape(in[3], {directions, 2 * Gates * hidden}, "Its bias");
  if (in[7]) require_shape(in[7], {directions, 3 * hidden}, "Its peephole weight");
  std::vector<std::string> defaults(std::max<Size>(Gates - 1, 1), "Tanh");
  if (Gates > 1) defaults[0] = "Sigmoid";
  const Activations functions(in, defaults, directions);
  Results results = Direction(in, Gates, 0, functions).run(x, way == "reverse");
  const Results back =
      directions == 2 ? Direction(in, Gates, 1, functions).run(x, true) : Results();
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!back.empty()) results[i] = concat({results[i], back[i]}, i == 0 ? 1 : 0);
    if (batch_first) results[i] = moved_axis(results[i], i == 0 ? 2 : 1, 0);
  }
  return results;
}

constexpr Operator kRecurrentOperators[] = {
    {"GRU", 3, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset",
     layer<3>},
    {"LSTM", 3, 8,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
     layer<4>},
    {"RNN", 3, 6, "activation_alpha activation_beta activations clip direction hidden_size layout",
     layer<1>},
};

}  // namespace

std::span<const Operator> recurrent_operators() { return kRecurrentOperators; }

}  // namespace stepdown::core::onnx
