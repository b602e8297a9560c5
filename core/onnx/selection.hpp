// The part of a model that some of its outputs need.
#pragma once

#include "core/onnx/model.hpp"

namespace stepdown::core::onnx {

// Each of these is by position in the model. An If or a loop is needed whole, or not at all.
struct Selection {
  std::vector<bool> outputs;
  std::vector<bool> nodes;
  std::vector<bool> inputs;
};

// For a model that has been checked.
Selection select_outputs(const Model& model, std::vector<bool> outputs);

}  // namespace stepdown::core::onnx
