// How a model is to be trained.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace stepdown::core {

struct Recipe {
  // These hold for a trainer's life.
  std::string loss;       // "cross_entropy", "bce" or "mse"
  std::string optimizer;  // "adam", "adamw" or "sgd"
  double momentum = 0;
  std::uint64_t seed = 0;
  std::vector<std::string> frozen{};

  // These may change between steps.
  double learning_rate = 0;
  double weight_decay = 0;
  double clip_norm = 0;  // 0 for none.
  std::optional<std::int64_t> ignore_index{};
  std::int64_t accumulate = 1;  // The steps of one update.

  // For a trainer that opens: with defaults in place of what is empty or 0, and checked.
  [[nodiscard]] Recipe resolved() const;
  // Throws `option.invalid`.
  void check() const;

  [[nodiscard]] bool is_adam() const { return optimizer != "sgd"; }
  // The names of what the optimiser keeps for each weight.
  [[nodiscard]] std::vector<std::string> moments() const;
};

}  // namespace stepdown::core
