// What can be checked without knowing the inputs' shapes.
#pragma once

#include "core/onnx/model.hpp"

namespace stepdown::core::onnx {

// Throws `model.invalid` or `model.unsupported`. In the model that it returns, nodes are named,
// sorted and all needed, and weights are not among the inputs.
Model check(Model model);

}  // namespace stepdown::core::onnx
