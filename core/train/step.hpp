// The graph of one pass over a batch: the model, its loss, the gradients and the optimiser.
#pragma once

#include "core/plan/specialise.hpp"
#include "core/train/trainable.hpp"

namespace stepdown::core {

enum class Pass : std::uint8_t {
  kUpdating,      // Changes the weights, by this batch's gradients and those that are pending.
  kAccumulating,  // Only adds the gradients to their sums.
  kEvaluating,
  kPredicting
};

const onnx::Model& model_for(const Trainable& model, Pass pass);

// What makes one pass's graph differ from another's, besides the shapes. A recipe that changes
// between steps can add or remove nodes.
struct PassKind {
  Pass pass = Pass::kUpdating;
  bool ignores_targets = false;
  // These are false unless it updates.
  bool has_pending_gradients = false;
  bool decays = false;
  bool clips = false;

  // As a number, which serves as the `start` of its plans.
  [[nodiscard]] std::size_t key() const;
  static PassKind from_key(std::size_t key);
};

// The one output that isn't resident. A prediction has the model's outputs instead.
struct PassResult {
  explicit PassResult(const Tensor& output);

  double loss = 0;
  double accuracy = 0;
  std::uint64_t targets = 0;  // Those that counted.
  bool is_finite = false;     // The loss, and all that the pass wrote to the state.
};

// Of the recipe, it reads only what never changes.
Specialised specialise_pass(const Trainable& model, const Recipe& recipe, const PassKind& kind,
                            const Bindings& bindings, std::uint64_t state_bytes);

// Throws `train.no_gradient` for what can be told without the real shapes.
void check_gradients(const Trainable& model);

void bind_variables(const Trainable& model, Bindings& bindings);

}  // namespace stepdown::core
