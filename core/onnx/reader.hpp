// Reading ONNX files. What comes out is well-formed, but not yet checked: see check.hpp.
#pragma once

#include "core/onnx/external_data.hpp"
#include "core/onnx/model.hpp"
#include "core/os/file.hpp"

namespace stepdown::core::onnx {

// What a host may give beside a model.
struct Supplements {
  ExternalData external_data{};
  CustomOps custom_ops{};
};

Model read_model(const os::Path& path, const Supplements& supplements = {});
Model read_model(std::span<const std::byte> bytes, const Supplements& supplements = {});

// What can be told of a file without its weights, which may be missing or damaged.
struct Outline {
  Model model{};  // Its constants are null, so it is not for `check`.
  std::uint64_t file_bytes = 0;
  WeightTotals weights{};
};
Outline read_outline(const os::Path& path);

// One TensorProto: the contents of a .pb file.
Tensor read_tensor(std::span<const std::byte> bytes);

}  // namespace stepdown::core::onnx
