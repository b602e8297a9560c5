// Examples that are the rows of arrays in memory.
#pragma once

#include "tools/stepdown/commands/train/examples.hpp"

namespace stepdown::tools {

class ArrayExamples : public Examples {
 public:
  // Each file's first axis counts the examples. Bytes for an input of floats are pixels, and come
  // to lie between 0 and 1 before they are normalised. `targets` is empty if there are none.
  ArrayExamples(const std::vector<Port>& ports, const InputFlags& inputs,
                const std::string& targets);

  [[nodiscard]] std::int64_t count() const override { return count_; }
  [[nodiscard]] bool has_targets() const override { return targets_.has_value(); }
  // Of the contents alone.
  [[nodiscard]] std::uint64_t hash() const override;
  [[nodiscard]] Batch batch(std::span<const std::int64_t> numbers) const override;

 private:
  struct Column {
    Port port;
    Tensor values;
    Shape item;
  };

  void count_examples(const Tensor& values, const std::string& file);
  [[nodiscard]] Tensor as_pixels(const Tensor& bytes, Type type) const;

  Normalisation normalisation_;
  std::int64_t count_ = 0;
  std::optional<Tensor> targets_;
  std::vector<Column> columns_;
};

}  // namespace stepdown::tools
