// A set of examples to train or to test on, wherever it lies.
#pragma once

#include "tools/stepdown/commands/inputs.hpp"
#include "tools/stepdown/commands/train/bad_files.hpp"

namespace stepdown::tools {

struct Batch {
  Shape numbers{};  // Of the examples in it. If there are none, it has no tensors.
  Inputs inputs{};
  Tensor targets{};
  std::vector<BadFile> bad_files{};  // Of the examples that it lacks.
};

class Examples {
 public:
  Examples() = default;
  Examples(const Examples&) = delete;
  Examples& operator=(const Examples&) = delete;
  virtual ~Examples() = default;

  [[nodiscard]] virtual std::int64_t count() const = 0;
  [[nodiscard]] virtual bool has_targets() const = 0;
  // The same wherever the data is copied to.
  [[nodiscard]] virtual std::uint64_t hash() const = 0;
  // Any thread may call it.
  [[nodiscard]] virtual Batch batch(std::span<const std::int64_t> numbers) const = 0;

  // Empty, unless each example is a file in a folder.
  [[nodiscard]] virtual std::string folder() const { return {}; }
  [[nodiscard]] virtual std::string file_of(std::int64_t /*number*/) const { return {}; }
};

}  // namespace stepdown::tools
