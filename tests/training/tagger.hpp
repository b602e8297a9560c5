// The model of make_recipes.py, and the recipes that PyTorch trained it by.
#pragma once

#include <fmt/format.h>

#include "tests/training/cases.hpp"

namespace stepdown::test {

struct TaggerRecipe {
  std::string name;
  std::string targets;
  Training training;
  bool has_schedule = false;
};

inline TaggerRecipe whole_recipe() {
  return {"whole",
          "some_classes",
          {.optimizer = "adamw",
           .weight_decay = 0.5,
           .clip_norm = 0.6,
           .ignore_index = -100,
           .accumulate = 2},
          true};
}

class Tagger {
 public:
  static constexpr int kSteps = 6;

  explicit Tagger(TaggerRecipe recipe) : recipe_(std::move(recipe)) {
    recipe_.training.learning_rate = 0.1;
  }

  [[nodiscard]] Trainer trainer(const Options& options = {}) const {
    return Trainer(folder_ / "tagger.onnx", recipe_.training, options);
  }

  double step(Trainer& trainer, int number) const {
    if (recipe_.has_schedule) trainer.set_learning_rate(answers_.at("rates").reals()[number]);
    const Tensor& x = answers_.at(fmt::format("x {}", number));
    const Tensor& targets = answers_.at(fmt::format("{} {}", recipe_.targets, number));
    return trainer.step({view(x)}, view(targets)).loss;
  }

  void train(Trainer& trainer, int first, int end = kSteps) const {
    for (int number = first; number < end; ++number) step(trainer, number);
  }

  // PyTorch's.
  [[nodiscard]] const Tensor& answer(const std::string& name) const {
    return answers_.at(recipe_.name + " " + name);
  }

  void expect_final_weights(Trainer& trainer) const {
    const Weights weights = copies_of(trainer.weights());
    EXPECT_EQ(weights.size(), 6);
    for (const auto& [name, tensor] : weights)
      EXPECT_TRUE(close(tensor, answer(name), 2e-5)) << name;
  }

 private:
  TaggerRecipe recipe_;
  Path folder_ = source_folder() / "tests/training";
  Weights answers_ = weights_in(folder_ / "tagger-answers.onnx");
};

}  // namespace stepdown::test
