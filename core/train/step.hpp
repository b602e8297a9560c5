// The graph of one step: the model, its loss, the gradients and the optimiser.
#pragma once

#include "core/plan/specialise.hpp"
#include "core/train/trainable.hpp"

namespace stepdown::core {

// These serve as the `start` of their plans.
enum Pass : std::size_t { kLearning, kEvaluating };

// The one output that isn't resident has three numbers: the loss, the accuracy, and one that is
// finite only if the new weights are.
Specialised specialise_step(const Trainable& model, const Recipe& recipe, const Bindings& bindings,
                            Pass pass);

// Throws `train.no_gradient` for what can be told without the real shapes.
void check_gradients(const Trainable& model);

void bind_variables(const Trainable& model, Bindings& bindings);

}  // namespace stepdown::core
