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

// One after another along their first axis, which is all that they may differ in.
Tensor joined_rows(const std::vector<Tensor>& parts);

// How pixels from 0 to 1 become a model's input: (pixel - mean) / deviation. Each has one value,
// or one per channel.
struct Normalisation {
  std::vector<float> mean{0};
  std::vector<float> deviation{1};

  bool operator==(const Normalisation&) const = default;
};

// In pixels. Zeros leave a picture its own size.
struct PictureSize {
  static constexpr int kMaxSide = 1 << 15;

  int width = 0;
  int height = 0;

  bool operator==(const PictureSize&) const = default;
};

struct Array {
  Tensor values;
  bool is_normalised = false;  // They are a picture's pixels, as floats.
  bool is_picture = false;
};

// Reads .npy, .npz, IDX, ONNX .pb, PNG or JPEG, gzipped or not, whatever the file is called. A
// picture is fitted to `port`. Of an .npz it takes the array that "FILE:ARRAY" names, or else the
// one that is called like the port, or else the only one.
Array read_array(const std::string& source, const Port& port, const Normalisation& normalisation,
                 PictureSize size = {});

// The names in an .npz. None if the path is that of anything else, or of nothing.
std::vector<std::string> arrays_in(const std::string& path);

}  // namespace stepdown::tools
