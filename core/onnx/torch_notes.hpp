// What PyTorch's dynamo exporter notes about initializers, in a graph's metadata.
#pragma once

#include "core/onnx/model.hpp"

namespace stepdown::core::onnx {

// `graph` is a GraphProto.
TorchNotes read_torch_notes(std::string_view graph);
// `file` is the one that the model was read from. Only training needs the notes, so the reader
// leaves them out.
Model with_torch_notes(Model model, std::string_view file);

// The name of the initializer that part_merged_constants makes of a parameter.
std::string parted_name(std::string_view parameter);

// The exporter stores a scalar parameter and a constant of the same value, such as a gate and a
// mask's 0, once. This gives the constant an initializer of its own, so that the parameter can
// change without it. `model` isn't checked yet.
void part_merged_constants(Model& model);

}  // namespace stepdown::core::onnx
