// A trainer's state in a file. docs/training.md has the format.
#pragma once

#include <map>
#include <optional>

#include "core/graph/tensor.hpp"

namespace stepdown::core {

// How far training has come.
struct TrainingProgress {
  std::uint64_t steps = 0;
  std::uint64_t updates = 0;
  std::uint64_t examples = 0;
  // Those whose gradients wait for the next update.
  std::uint64_t pending_steps = 0;
  std::uint64_t pending_targets = 0;
  std::string note{};  // The caller's.
};

struct Checkpoint {
  static constexpr int kNewestFormat = 2;

  int format = kNewestFormat;  // That it was read from. It is always written in the newest.
  std::uint64_t model = 0;     // The hash of the ONNX file that training began with.
  std::string loss{};
  std::string optimizer{};
  std::uint64_t seed = 0;
  // That the trainer was opened with, and that it had in the end. Format 1 has neither.
  std::optional<double> opening_rate{};
  double latest_rate = 0;
  TrainingProgress progress{};
  std::map<std::string, Tensor> tensors{};

  [[nodiscard]] std::string bytes() const;
  // Throws `file.invalid`.
  static Checkpoint parse(std::string_view bytes, const std::string& file);
};

}  // namespace stepdown::core
