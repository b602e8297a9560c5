#include "core/train/step.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/errors.hpp"
#include "core/base/text.hpp"
#include "core/graph/algebra.hpp"
#include "core/graph/passes/gradients.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

Value over_all(Op op, Value x) { return reshape(reduce(op, x, sequence(x.rank())), {}); }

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

struct Score {
  Value loss;
  Value accuracy;
};

[[noreturn]] void fail_targets(Value targets, Value output, const std::string& required) {
  throw Error({"input.shape", "The targets don't fit the model's output.",
               fmt::format("{} for an output of {}", targets.node().type.text(),
                           shape_text(output.shape())),
               required, "Give one target for each example, or choose the other loss."});
}

Score squared_error(Value output, Value targets) {
  const auto without_ones = [](Shape shape) { return std::erase(shape, 1), shape; };
  if (without_ones(targets.shape()) != without_ones(output.shape()))
    fail_targets(targets, output, shape_text(output.shape()));
  const Value gap = output - cast(reshape(targets, output.shape()), output.type());
  return {over_all(STEPDOWN_OP_REDUCE_MEAN, gap * gap), scalar_like(gap, NAN)};
}

// A model that ends in Softmax is scored by what goes into that.
Score cross_entropy(Value output, Value targets) {
  const bool is_soft = output.op() == STEPDOWN_OP_SOFTMAX;
  const Value logits = is_soft ? widened(output.input(0)) : widened(output);
  const auto with_one = [&](std::size_t axis) {
    Shape shape = logits.shape();
    shape[axis] = 1;
    return shape;
  };
  const auto fits = [&](std::size_t axis) {
    return targets.shape() == with_one(axis) ||
           (targets.rank() + 1 == logits.rank() &&
            unsqueezed(targets, axis).shape() == with_one(axis));
  };
  if (logits.rank() < 2) fail_targets(targets, output, "an output with a score for each class");
  const std::size_t usual = fits(1) || !fits(logits.rank() - 1) ? 1 : logits.rank() - 1;
  const std::size_t axis =
      is_soft || output.op() == STEPDOWN_OP_LOG_SOFTMAX ? output.node().attributes.axis() : usual;
  const std::int64_t classes = logits.shape()[axis];
  if (classes < 2) fail_targets(targets, output, "an output with scores for two classes or more");
  if (is_float(targets.type()) ? targets.shape() != logits.shape() : !fits(axis))
    fail_targets(targets, output,
                 "a class's number for each example, or floats with a probability for each class");

  Builder& builder = logits.builder();
  const Value logarithms = along(STEPDOWN_OP_LOG_SOFTMAX, logits, axis);
  const Value labels = is_float(targets.type())
                           ? along(STEPDOWN_OP_ARG_MAX, targets, axis)
                           : gather(iota(builder, classes), reshape(targets, with_one(axis)), 0);
  const Value terms = is_float(targets.type())
                          ? logarithms * cast(targets, logits.type())
                          : where(equal(labels, iota(builder, classes, logits.rank() - 1 - axis)),
                                  logarithms, scalar_like(logits, 0));
  const Value hits = cast(equal(along(STEPDOWN_OP_ARG_MAX, logits, axis), labels), logits.type());
  return {over_all(STEPDOWN_OP_REDUCE_SUM, terms) * (-1 / static_cast<double>(labels.count())),
          over_all(STEPDOWN_OP_REDUCE_MEAN, hits)};
}

// The model's own graph, to go on building.
class StepBuilder {
 public:
  StepBuilder(const Trainable& model, const Bindings& bindings)
      : model_(model), bindings_(bindings), made_(specialise(bindings)) {
    if (made_.segment.end != bindings.model().nodes.size()) {
      fail_no_gradient(bindings.model(), {made_.segment.end},
                       "it is a loop, or a shape or a choice depends on data there");
    }
    builder_.graph() = std::move(made_.graph);
    for (const NodeId id : std::exchange(builder_.graph().outputs, {}))
      outputs_.emplace_back(builder_, id);
    made_.residency.bytes = model.bytes;
  }

  [[nodiscard]] Value output() const { return outputs_[0]; }

  Value input(onnx::Slot slot) {
    std::vector<Segment::Input>& inputs = made_.segment.inputs;
    const auto found = std::ranges::find(inputs, slot, &Segment::Input::slot);
    if (found != inputs.end()) return {builder_, builder_.graph().inputs[found - inputs.begin()]};
    inputs.push_back({slot, bindings_.feed(slot)->type});
    return builder_.input(inputs.back().type);
  }

  std::vector<Value> gradients_of(Value loss) {
    std::vector<Value> weights;
    for (const Variable& each : model_.variables) {
      if (each.kind == Variable::kLearnt) weights.push_back(input(each.slot));
    }
    try {
      return gradients(loss, weights);
    } catch (const NoGradient& missing) {
      fail_no_gradient(bindings_.model(), missing.origins, "Stepdown has no gradient for that");
    }
  }

  // Returns the sum of all that is new.
  Value learn(Value loss, const Recipe& recipe) {
    const Value rates = input(model_.rates);
    const std::vector<Value> slopes = gradients_of(loss);
    auto slope = slopes.begin();
    std::vector<Value> sums;
    const auto keep = [&](const Variable& variable, Value next) {
      residents_.push_back(next);
      made_.residency.outputs.push_back(variable.offset);
      if (variable.kind != Variable::kMoment)
        sums.push_back(cast(reshape(over_all(STEPDOWN_OP_REDUCE_SUM, next), {1}), loss.type()));
      return next;
    };
    for (std::size_t i = 0; i < model_.variables.size(); ++i) {
      const Variable& variable = model_.variables[i];
      if (variable.kind == Variable::kStatistic) keep(variable, outputs_[i + 1]);
      if (variable.kind != Variable::kLearnt) continue;
      const Value weight = input(variable.slot);
      const Value g = *slope ? *slope : filled(builder_, variable.type, 0);
      ++slope;
      const auto rate = [&](std::int64_t which) {
        return cast(reshape(slice_axis(rates, 0, which, 1), {}), weight.type());
      };
      const auto decayed = [&](std::size_t moment, double decay, Value news) {
        made_.residency.inputs[builder_.graph().inputs.size()] =
            model_.variables[i + moment].offset;
        return keep(model_.variables[i + moment], builder_.input(variable.type) * decay + news);
      };
      Value direction = recipe.momentum > 0 ? decayed(1, recipe.momentum, g) : g;
      if (recipe.optimizer == "adam") {
        const Value mean = decayed(1, Recipe::kMeanDecay, g * (1 - Recipe::kMeanDecay));
        direction =
            mean /
            (power(decayed(2, Recipe::kSquareDecay, g * g * (1 - Recipe::kSquareDecay)), 0.5) +
             rate(1));
      }
      keep(variable, weight - direction * rate(0));
    }
    return over_all(STEPDOWN_OP_REDUCE_SUM, concat(sums, 0));
  }

  Specialised finish(const std::vector<Value>& scalars, Pass pass) {
    const std::vector<Segment::Input>& inputs = made_.segment.inputs;
    for (const Variable& each : model_.variables) {
      const auto found = std::ranges::find(inputs, each.slot, &Segment::Input::slot);
      if (found != inputs.end()) made_.residency.inputs[found - inputs.begin()] = each.offset;
    }
    std::vector<Value> parts;
    parts.reserve(scalars.size());
    for (const Value& each : scalars) parts.push_back(reshape(each, {1}));
    residents_.insert(residents_.begin(), concat(parts, 0));
    made_.graph = builder_.finish(residents_);
    made_.segment.start = pass;
    return std::move(made_);
  }

 private:
  const Trainable& model_;
  const Bindings& bindings_;
  Specialised made_;
  Builder builder_{reference::evaluate};
  std::vector<Value> outputs_;
  std::vector<Value> residents_;
};

}  // namespace

Specialised specialise_step(const Trainable& model, const Recipe& recipe, const Bindings& bindings,
                            Pass pass) {
  StepBuilder step(model, bindings);
  if (!is_float(step.output().type()))
    fail_no_gradient(bindings.model(), step.output().node().origins,
                     "its output is no real number");
  const Value targets = step.input(model.targets);
  const auto [loss, accuracy] = recipe.loss == "mse"
                                    ? squared_error(widened(step.output()), targets)
                                    : cross_entropy(step.output(), targets);
  return step.finish({loss, accuracy, pass == kLearning ? step.learn(loss, recipe) : loss}, pass);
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
      StepBuilder step(model, bindings);
      if (is_float(step.output().type()))
        step.gradients_of(over_all(STEPDOWN_OP_REDUCE_SUM, step.output()));
      return;
    } catch (const Error& error) {
      if (error.reason().code == "train.no_gradient") throw;
    }
  }
}

void bind_variables(const Trainable& model, Bindings& bindings) {
  for (const Variable& each : model.variables) {
    if (each.slot != onnx::kOmitted) bindings.bind(each.slot, Feed{each.type});
  }
}

}  // namespace stepdown::core
