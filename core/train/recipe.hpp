// How a model is to be trained.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace stepdown::core {

struct Recipe {
  std::string loss;       // "cross_entropy" or "mse"
  std::string optimizer;  // "adam" or "sgd"
  double learning_rate = 0;
  double momentum = 0;
  std::uint64_t seed = 0;
  std::vector<std::string> frozen{};

  // With defaults in place of what is empty or 0. Throws `option.invalid`.
  [[nodiscard]] Recipe resolved() const;

  // The names of what the optimiser keeps for each weight.
  [[nodiscard]] std::vector<std::string> moments() const;
  // For the step that follows `steps` others: its size, and Adam's epsilon. Both have Adam's
  // corrections.
  [[nodiscard]] std::vector<double> rates(std::uint64_t steps) const;

  static constexpr double kMeanDecay = 0.9;
  static constexpr double kSquareDecay = 0.999;
};

}  // namespace stepdown::core
