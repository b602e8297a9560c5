// Telling the parameters of one element, such as a temperature or a gate, from the constants that
// exporters and optimisers store as initializers too.
#pragma once

#include "core/onnx/model.hpp"

namespace stepdown::core {

// Those of `initializers` that have one element, are parameters, and can be learnt. `model` is
// checked.
std::set<onnx::Slot> scalar_weights_among(const std::vector<onnx::Initializer>& initializers,
                                          const onnx::Model& model);

}  // namespace stepdown::core
