// Which of a model's initializers training changes.
#pragma once

#include "core/onnx/model.hpp"

namespace stepdown::core {

// `model` is checked. In `frozen`, a star stands for any text. Throws if a pattern matches nothing,
// or if nothing is left.
std::vector<onnx::Initializer> learnt_among(std::vector<onnx::Initializer> all,
                                            const onnx::Model& model,
                                            const std::vector<std::string>& frozen);

}  // namespace stepdown::core
