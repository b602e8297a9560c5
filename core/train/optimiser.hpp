// From gradients to new weights. The formulas are those of PyTorch's SGD, Adam, AdamW and
// clip_grad_norm_.
#pragma once

#include "core/graph/builder.hpp"
#include "core/train/recipe.hpp"

namespace stepdown::core {

// The numbers that differ from step to step. They are one input of its graph, so that a schedule
// needs no new plan.
class StepRates {
 public:
  enum Which : std::int64_t {
    kStepSize,  // The learning rate. This and the next have Adam's bias corrections.
    kEpsilon,
    kDecay,  // What a weight is multiplied by: for its gradient, or in AdamW for its next value.
    kClipNorm,
    kSummedTargets,  // Those that the gradient sums are of.
    kCount
  };

  // That input, for a step after `updates` updates.
  static Tensor values(const Recipe& recipe, std::uint64_t updates, std::uint64_t pending_targets);

  explicit StepRates(Value input) : input_(input) {}
  [[nodiscard]] Value scalar(Which which, Type type) const;

 private:
  Value input_;
};

// The Euclidean norm of them all, as one vector. Empty ones are left out, and with only those it
// is empty too.
Value total_norm(const std::vector<Value>& gradients, Type type);
// What scales gradients of that norm down to the recipe's `clip_norm`, or 1.
Value clip_factor(Value norm, const StepRates& rates);

// A weight, and its moments in the order of Recipe::moments.
struct ParameterValues {
  Value weight;
  std::vector<Value> moments;
};

class Optimiser {
 public:
  // Borrows the recipe.
  Optimiser(const Recipe& recipe, const StepRates& rates, bool decays)
      : recipe_(recipe), rates_(rates), decays_(decays) {}

  // `gradient` is empty if the loss doesn't depend on the weight, which then doesn't decay either.
  [[nodiscard]] ParameterValues updated(const ParameterValues& old, Value gradient) const;

 private:
  const Recipe& recipe_;
  StepRates rates_;
  bool decays_;
};

}  // namespace stepdown::core
