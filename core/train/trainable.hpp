// A model, with its weights turned into state.
#pragma once

#include "core/onnx/model.hpp"
#include "core/train/recipe.hpp"

namespace stepdown::core {

// One tensor of a trainer's state.
struct Variable {
  std::string name;
  TensorType type;
  std::uint64_t offset = 0;
  // Only what the model itself holds has these two.
  onnx::Slot slot = onnx::kOmitted;
  ConstantPtr initial{};
};

// A weight that is learnt, and what is kept for it.
struct Parameter {
  Variable weight;
  std::vector<Variable> moments{};  // In the order of Recipe::moments.
  Variable gradient_sum{};          // Of the steps since the last update.
};

// The state has three sections, so that each kind of step writes one range of it:
//
//   | weights and moments | statistics | gradient sums |
//   |<------------ an update --------->|
//                         |<- a step that accumulates ->|
//
// A trainer that never accumulates has only the first two.
struct StateLayout {
  std::uint64_t statistics = 0;
  std::uint64_t gradient_sums = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t bytes(bool has_gradient_sums) const {
    return has_gradient_sums ? end : gradient_sums;
  }
};

class Trainable {
 public:
  Trainable(onnx::Model model, const Recipe& recipe);

  // Makes `predicting`. That waits until it is needed, since the other outputs may have ops that
  // Stepdown lacks.
  void prepare_predicting();

  // The variables that a saved model holds: the learnt weights, and then the statistics.
  [[nodiscard]] std::vector<Variable> model_variables() const;
  // Those, and the optimiser's.
  [[nodiscard]] std::vector<Variable> all_variables(bool with_gradient_sums) const;

  // Its outputs are the model's first, and then the new value of each statistic.
  onnx::Model training;
  // The same nodes, with batch norm and dropout set for inference.
  onnx::Model evaluating;
  // Like that, but with all the model's outputs.
  std::optional<onnx::Model> predicting;
  std::vector<Parameter> parameters;
  std::vector<Variable> statistics;  // Batch norm's running means and variances.
  StateLayout layout;
  onnx::Slot targets;
  onnx::Slot rates;
  std::int64_t exported_batch = 0;        // If the model fixes one.
  std::vector<onnx::Initializer> stored;  // All the weights of the main graph, as they were.

 private:
  void lay_out();
  // So that its nodes read them from the state.
  void drop_variables_from(onnx::Model& model) const;

  onnx::Model unchecked_;
};

}  // namespace stepdown::core
