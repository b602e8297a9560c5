// What can be checked without knowing the inputs' shapes.
#pragma once

#include "core/onnx/model.hpp"

namespace stepdown::core::onnx {

// Throws `model.invalid` or `model.unsupported`. In the model that it returns, nodes are named,
// sorted and all needed, and weights are not among the inputs.
Model check(Model model);

// One of its steps. Before IR version 4, every initializer had to be listed as an input. Since
// then, one that is listed is a default, which a caller may override.
void separate_initializers_from_inputs(Model& model);

}  // namespace stepdown::core::onnx
