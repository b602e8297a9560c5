// A model, with its weights turned into state.
#pragma once

#include "core/onnx/model.hpp"
#include "core/train/recipe.hpp"

namespace stepdown::core {

// One tensor of a trainer's state.
struct Variable {
  enum Kind { kLearnt, kStatistic, kMoment } kind;
  std::string name;
  TensorType type;
  std::uint64_t offset = 0;
  onnx::Slot slot = onnx::kOmitted;  // A moment has none.
  ConstantPtr initial{};
};

struct Trainable {
  Trainable(onnx::Model model, const Recipe& recipe);

  // Its outputs are the model's first, and then the new value of each statistic.
  onnx::Model training;
  // The same nodes, with batch norm and dropout set for inference.
  onnx::Model evaluating;
  // Statistics come first, and each weight that is learnt is followed by its moments.
  std::vector<Variable> variables;
  std::uint64_t bytes = 0;
  onnx::Slot targets;
  onnx::Slot rates;
  std::int64_t exported_batch = 0;        // If the model fixes one.
  std::vector<onnx::Initializer> stored;  // All the weights of the main graph, as they were.
};

}  // namespace stepdown::core
