#include "core/train/optimiser.hpp"

#include <array>
#include <cmath>

#include "core/graph/algebra.hpp"

namespace stepdown::core {
namespace {

constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.999;
constexpr double kAdamEpsilon = 1e-8;
constexpr double kClipEpsilon = 1e-6;

struct Descent {
  Value direction;
  std::vector<Value> moments;
};

Descent sgd(const std::vector<Value>& moments, Value gradient, double momentum) {
  if (moments.empty()) return {gradient, {}};
  const Value velocity = moments[0] * momentum + gradient;
  return {velocity, {velocity}};
}

Descent adam(const std::vector<Value>& moments, Value gradient, Value epsilon) {
  const Value mean = moments[0] * kBeta1 + gradient * (1 - kBeta1);
  const Value square = moments[1] * kBeta2 + gradient * gradient * (1 - kBeta2);
  return {mean / (power(square, 0.5) + epsilon), {mean, square}};
}

}  // namespace

Tensor StepRates::values(const Recipe& recipe, std::uint64_t updates,
                         std::uint64_t pending_targets) {
  std::array<double, kCount> all{};
  all[kStepSize] = recipe.learning_rate;
  if (recipe.is_adam()) {
    const auto number = static_cast<double>(updates + 1);
    const double mean_correction = 1 - std::pow(kBeta1, number);
    const double root_correction = std::sqrt(1 - std::pow(kBeta2, number));
    all[kStepSize] = recipe.learning_rate * root_correction / mean_correction;
    all[kEpsilon] = kAdamEpsilon * root_correction;
  }
  all[kDecay] = recipe.optimizer == "adamw" ? 1 - recipe.learning_rate * recipe.weight_decay
                                            : recipe.weight_decay;
  all[kClipNorm] = recipe.clip_norm;
  all[kSummedTargets] = static_cast<double>(pending_targets);
  return Tensor::of({STEPDOWN_FLOAT64, {kCount}}, all);
}

Value StepRates::scalar(Which which, Type type) const {
  return reshape(slice_axis(cast(input_, type), 0, which, 1), {});
}

Value total_norm(const std::vector<Value>& gradients, Type type) {
  std::vector<Value> sums;
  for (const Value& gradient : gradients) {
    if (!gradient) continue;
    const Value sum_of_squares = over_all(STEPDOWN_OP_REDUCE_SUM, gradient * gradient);
    sums.push_back(reshape(cast(sum_of_squares, type), {1}));
  }
  if (sums.empty()) return {};
  return power(over_all(STEPDOWN_OP_REDUCE_SUM, concat(sums, 0)), 0.5);
}

Value clip_factor(Value norm, const StepRates& rates) {
  const Value ratio = rates.scalar(StepRates::kClipNorm, norm.type()) / (norm + kClipEpsilon);
  return apply(STEPDOWN_OP_MIN, ratio, scalar_like(ratio, 1));
}

ParameterValues Optimiser::updated(const ParameterValues& old, Value gradient) const {
  const auto rate = [&](StepRates::Which which) { return rates_.scalar(which, old.weight.type()); };
  Value weight = old.weight;
  if (!gradient) {
    const TensorType type = weight.node().type;
    gradient = filled(weight.builder(), type, 0);
  } else if (decays_ && recipe_.optimizer == "adamw") {
    weight = weight * rate(StepRates::kDecay);
  } else if (decays_) {
    gradient = gradient + weight * rate(StepRates::kDecay);
  }
  const Descent descent = recipe_.is_adam() ? adam(old.moments, gradient, rate(StepRates::kEpsilon))
                                            : sgd(old.moments, gradient, recipe_.momentum);
  return {weight - descent.direction * rate(StepRates::kStepSize), descent.moments};
}

}  // namespace stepdown::core
