// Writing ONNX.
#pragma once

#include <map>
#include <string>

#include "core/graph/tensor.hpp"

namespace stepdown::core::onnx {

std::string write_tensor(const std::string& name, const Tensor& tensor);

// A model that has been read before, with these weights in place of its own or of the Identity
// nodes that gave them, and with batch norm and dropout set for inference. All else keeps its
// bytes.
std::string with_weights(std::string_view model, const std::map<std::string, Tensor>& weights);

}  // namespace stepdown::core::onnx
