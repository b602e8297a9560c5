#include "core/train/step.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.hpp"
#include "core/graph/algebra.hpp"
#include "core/graph/passes/gradients.hpp"
#include "core/reference/reference.hpp"
#include "core/train/loss.hpp"
#include "core/train/optimiser.hpp"

namespace stepdown::core {
namespace {

enum KeyBits : std::size_t {
  kPassBits = 3,
  kIgnoresBit = 4,
  kPendingBit = 8,
  kDecaysBit = 16,
  kClipsBit = 32
};

[[noreturn]] void fail_no_gradient(const onnx::Model& model, std::vector<Origin> origins,
                                   const std::string& problem) {
  origins.erase(std::unique(origins.begin(), origins.end()), origins.end());
  std::vector<std::string> ops;
  std::vector<std::string> places;
  for (const Origin origin : origins) {
    const onnx::Node& node = model.nodes[origin];
    if (std::ranges::count(ops, node.op_type) > 0) continue;
    ops.push_back(node.op_type);
    places.push_back(fmt::format("{} at node '{}'", node.op_type, node.name));
  }
  throw Error({"train.no_gradient",
               fmt::format("The model can't be trained through {}: {}.", join(ops), problem),
               join(places, "; "), "the ops that docs/training.md lists",
               "Freeze the weights before it, or export the model without it."});
}

[[noreturn]] void fail_to_predict(const onnx::Node& node) {
  throw Error({"model.unsupported", "The trainer can't compute all of this model's outputs.",
               fmt::format("{} at node '{}'", node.op_type, node.name),
               "outputs without a loop, a custom op, or a shape or a choice that depends on data",
               "Save the model, and run it in a session."});
}

// Tells the plan which of a segment's inputs it finds in the state.
void mark_resident_inputs(const Trainable& model, Specialised& made) {
  const std::vector<Segment::Input>& inputs = made.segment.inputs;
  for (const Variable& variable : model.model_variables()) {
    const auto found = std::ranges::find(inputs, variable.slot, &Segment::Input::slot);
    if (found != inputs.end()) made.residency.inputs[found - inputs.begin()] = variable.offset;
  }
}

// The model's own graph, to go on building.
class PassBuilder {
 public:
  PassBuilder(const Trainable& model, const Bindings& bindings)
      : model_(model), bindings_(bindings), made_(specialise(bindings)) {
    if (made_.segment.end != bindings.model().nodes.size()) {
      fail_no_gradient(bindings.model(), {made_.segment.end},
                       "it is a loop, or a shape or a choice depends on data there");
    }
    builder_.graph() = std::move(made_.graph);
    for (const NodeId id : std::exchange(builder_.graph().outputs, {}))
      outputs_.emplace_back(builder_, id);
  }

  [[nodiscard]] Value output() const { return outputs_[0]; }

  Value input(onnx::Slot slot) {
    std::vector<Segment::Input>& inputs = made_.segment.inputs;
    const auto found = std::ranges::find(inputs, slot, &Segment::Input::slot);
    if (found != inputs.end()) return {builder_, builder_.graph().inputs[found - inputs.begin()]};
    inputs.push_back({slot, bindings_.feed(slot)->type});
    return builder_.input(inputs.back().type);
  }

  // One for each parameter; empty if the loss doesn't depend on it.
  std::vector<Value> gradients_of(Value loss) {
    std::vector<Value> weights;
    weights.reserve(model_.parameters.size());
    for (const Parameter& each : model_.parameters) weights.push_back(input(each.weight.slot));
    try {
      return gradients(loss, weights);
    } catch (const NoGradient& missing) {
      fail_no_gradient(bindings_.model(), missing.origins, "Stepdown has no gradient for that");
    }
  }

  void learn(const Score& score, const Recipe& recipe, const PassKind& kind) {
    // The segment's inputs must all come before those that only the state has.
    const StepRates rates(input(model_.rates));
    std::vector<Value> gradients = gradients_of(score.loss);

    for (std::size_t i = 0; i < model_.statistics.size(); ++i) {
      write(model_.statistics[i], outputs_[i + 1]);
      watch(outputs_[i + 1]);
    }
    if (kind.pass == Pass::kAccumulating) {
      accumulate(gradients, score.count, rates);
      return;
    }
    if (kind.has_pending_gradients) average_with_pending(gradients, score.count, rates);
    if (kind.clips) clip_by_norm(gradients, score.loss.type(), rates);
    update(gradients, Optimiser(recipe, rates, kind.decays));
  }

  Specialised finish(const Score& score) {
    mark_resident_inputs(model_, made_);
    watch(score.loss);
    for (Value& sum : watched_sums_) sum = reshape(cast(sum, score.loss.type()), {1});
    const Value sum_of_all = over_all(STEPDOWN_OP_REDUCE_SUM, concat(watched_sums_, 0));

    std::vector<Value> results{score.loss, score.accuracy, score.count, sum_of_all};
    for (Value& result : results) result = reshape(result, {1});
    written_.insert(written_.begin(), concat(results, 0));
    made_.graph = builder_.finish(written_);
    return std::move(made_);
  }

 private:
  // ---- The state ----

  // For a variable that the model itself doesn't hold.
  Value read(const Variable& variable) {
    made_.residency.inputs[builder_.graph().inputs.size()] = variable.offset;
    return builder_.input(variable.type);
  }

  void write(const Variable& variable, Value next) {
    written_.push_back(next);
    made_.residency.outputs.push_back(variable.offset);
  }

  // The step is taken only if these values are finite, as they are if their sum is.
  void watch(Value values) { watched_sums_.push_back(over_all(STEPDOWN_OP_REDUCE_SUM, values)); }

  // ---- Accumulating ----
  //
  // A batch's gradient is a mean over its targets, so it enters the sum times their count. The
  // update divides by all the counts, and so learns what one batch of all the targets would teach.

  // An update leaves the sums as they are, and the next step that accumulates drops them.
  void accumulate(const std::vector<Value>& gradients, Value count, const StepRates& rates) {
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Variable& variable = model_.parameters[i].gradient_sum;
      const Value pending = rates.scalar(StepRates::kSummedTargets, variable.type.type);
      const Value one_if_pending = apply(STEPDOWN_OP_MIN, pending, scalar_like(pending, 1));
      Value sum = read(variable) * one_if_pending;
      if (gradients[i]) sum = sum + gradients[i] * cast(count, sum.type());
      write(variable, sum);
      watch(sum);
    }
  }

  void average_with_pending(std::vector<Value>& gradients, Value count, const StepRates& rates) {
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      Value& gradient = gradients[i];
      if (!gradient) continue;
      const Value own_count = cast(count, gradient.type());
      const Value total_count =
          own_count + rates.scalar(StepRates::kSummedTargets, gradient.type());
      gradient = (read(model_.parameters[i].gradient_sum) + gradient * own_count) / total_count;
    }
  }

  // ---- Updating ----

  void clip_by_norm(std::vector<Value>& gradients, Type type, const StepRates& rates) {
    const Value norm = total_norm(gradients, type);
    if (!norm) return;
    watch(norm);  // If it overflowed, it would scale every gradient to 0.
    const Value factor = clip_factor(norm, rates);
    for (Value& gradient : gradients) {
      if (gradient) gradient = gradient * cast(factor, gradient.type());
    }
  }

  void update(const std::vector<Value>& gradients, const Optimiser& optimiser) {
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Parameter& parameter = model_.parameters[i];
      ParameterValues old{input(parameter.weight.slot), {}};
      for (const Variable& moment : parameter.moments) old.moments.push_back(read(moment));

      const ParameterValues next = optimiser.updated(old, gradients[i]);
      for (std::size_t k = 0; k < next.moments.size(); ++k)
        write(parameter.moments[k], next.moments[k]);
      write(parameter.weight, next.weight);
      watch(next.weight);
    }
  }

  const Trainable& model_;
  const Bindings& bindings_;
  Specialised made_;
  Builder builder_{reference::evaluate};
  std::vector<Value> outputs_;
  std::vector<Value> written_;
  std::vector<Value> watched_sums_;
};

Specialised specialise_prediction(const Trainable& model, const Bindings& bindings) {
  const std::vector<onnx::Node>& nodes = bindings.model().nodes;
  const auto custom =
      std::ranges::find_if(nodes, [](const onnx::Node& node) { return node.custom_op != nullptr; });
  if (custom != nodes.end()) fail_to_predict(*custom);
  Specialised made = specialise(bindings);
  if (made.segment.end != nodes.size()) fail_to_predict(nodes[made.segment.end]);
  mark_resident_inputs(model, made);
  return made;
}

Specialised specialise_with_loss(const Trainable& model, const Recipe& recipe, const PassKind& kind,
                                 const Bindings& bindings) {
  PassBuilder pass(model, bindings);
  if (!is_float(pass.output().type()))
    fail_no_gradient(bindings.model(), pass.output().node().origins,
                     "its output is no real number");
  const Score scored =
      score(recipe.loss, pass.output(), pass.input(model.targets), kind.ignores_targets);
  if (kind.pass != Pass::kEvaluating) pass.learn(scored, recipe, kind);
  return pass.finish(scored);
}

}  // namespace

const onnx::Model& model_for(const Trainable& model, Pass pass) {
  if (pass == Pass::kPredicting) return model.predicting.value();
  return pass == Pass::kEvaluating ? model.evaluating : model.training;
}

// In the order of PassBuilder::finish.
PassResult::PassResult(const Tensor& output) {
  const std::vector<double> numbers = output.reals();
  loss = numbers[0];
  accuracy = numbers[1];
  targets = static_cast<std::uint64_t>(numbers[2]);
  is_finite = std::isfinite(numbers[3]);
}

std::size_t PassKind::key() const {
  auto bits = static_cast<std::size_t>(pass);
  if (ignores_targets) bits |= kIgnoresBit;
  if (has_pending_gradients) bits |= kPendingBit;
  if (decays) bits |= kDecaysBit;
  if (clips) bits |= kClipsBit;
  return bits;
}

PassKind PassKind::from_key(std::size_t key) {
  return {.pass = static_cast<Pass>(key & kPassBits),
          .ignores_targets = (key & kIgnoresBit) != 0,
          .has_pending_gradients = (key & kPendingBit) != 0,
          .decays = (key & kDecaysBit) != 0,
          .clips = (key & kClipsBit) != 0};
}

Specialised specialise_pass(const Trainable& model, const Recipe& recipe, const PassKind& kind,
                            const Bindings& bindings, std::uint64_t state_bytes) {
  Specialised made = kind.pass == Pass::kPredicting
                         ? specialise_prediction(model, bindings)
                         : specialise_with_loss(model, recipe, kind, bindings);
  made.residency.bytes = state_bytes;
  made.segment.start = kind.key();
  return made;
}

void check_gradients(const Trainable& model) {
  for (const std::int64_t size : {2, 64}) {
    std::vector<Feed> feeds;
    for (const onnx::Port& port : model.training.inputs) {
      Shape shape = port.shape.value_or(Shape{size});
      std::ranges::replace(shape, -1, size);
      feeds.push_back({{port.type, shape}});
    }
    try {
      for (const Feed& feed : feeds) check_size(feed.type.shape);
      Bindings bindings(model.training, feeds);
      bindings.bind_draw(0, 0);
      bind_variables(model, bindings);
      PassBuilder step(model, bindings);
      if (is_float(step.output().type()))
        step.gradients_of(over_all(STEPDOWN_OP_REDUCE_SUM, step.output()));
      return;
    } catch (const Error& error) {
      if (error.reason().code == "train.no_gradient") throw;
    }
  }
}

void bind_variables(const Trainable& model, Bindings& bindings) {
  for (const Parameter& each : model.parameters)
    bindings.bind(each.weight.slot, Feed{each.weight.type});
  for (const Variable& each : model.statistics) bindings.bind(each.slot, Feed{each.type});
}

}  // namespace stepdown::core
