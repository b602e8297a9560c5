// A trainer's state in a file. docs/training.md has the format.
#pragma once

#include <map>

#include "core/graph/tensor.hpp"

namespace stepdown::core {

struct Checkpoint {
  std::uint64_t model = 0;  // The hash of the ONNX file that training began with.
  std::string loss;
  std::string optimizer;
  std::uint64_t seed = 0;
  std::uint64_t steps = 0;
  std::uint64_t examples = 0;
  std::map<std::string, Tensor> tensors{};
  std::string note{};

  [[nodiscard]] std::string bytes() const;
  // Throws `file.invalid`.
  static Checkpoint parse(std::string_view bytes, const std::string& file);
};

}  // namespace stepdown::core
