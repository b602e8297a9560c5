// A data set in memory, and batches of it.
#pragma once

#include "tools/stepdown/commands/inputs.hpp"

namespace stepdown::tools {

class Examples {
 public:
  struct Batch {
    Inputs inputs;
    Tensor targets;
  };

  // Each file's first axis counts the examples. Bytes for an input of floats are pixels, and come
  // to lie between 0 and 1 before they are normalised.
  Examples(const std::vector<Port>& ports, const InputFlags& inputs, const std::string& targets);

  [[nodiscard]] std::int64_t count() const { return targets_.type().shape[0]; }
  // Of the contents alone.
  [[nodiscard]] std::uint64_t hash() const;
  [[nodiscard]] Batch batch(std::span<const std::int64_t> numbers) const;
  // The same on every machine.
  [[nodiscard]] Shape shuffled(std::uint64_t seed, std::uint64_t epoch) const;

 private:
  struct Column {
    Port port;
    Tensor values;
    Shape item;
  };

  [[nodiscard]] Tensor as_pixels(const Tensor& bytes, Type type) const;

  Normalisation normalisation_;
  Tensor targets_;
  std::vector<Column> columns_;
};

}  // namespace stepdown::tools
