// Tensors in files.
#pragma once

#include <stepdown/stepdown.hpp>

#include "core/graph/tensor.hpp"
#include "tools/stepdown/formats/files.hpp"

namespace stepdown::tools {

using core::Tensor;

inline TensorView view_of(std::string name, const Tensor& tensor) {
  const core::TensorType& type = tensor.type();
  return {std::move(name), type.type, type.shape, {tensor.data(), type.bytes()}};
}

inline Tensor copy_of(const TensorView& view) {
  return {{view.type, view.shape}, view.bytes.data()};
}

// How pixels from 0 to 1 become a model's input: (pixel - mean) / deviation. Each has one value,
// or one per channel.
struct Normalisation {
  std::vector<float> mean{0};
  std::vector<float> deviation{1};
};

// Reads .npy, IDX, ONNX .pb, PNG or JPEG, gzipped or not, whatever the file is called. A picture is
// fitted to `port`.
Tensor read_array(const std::string& path, const Port& port, const Normalisation& normalisation);

}  // namespace stepdown::tools
