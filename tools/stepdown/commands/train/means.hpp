// The loss and the accuracy of a pass over many batches.
#pragma once

#include "tools/common/command.hpp"
#include "tools/stepdown/formats/array.hpp"

namespace stepdown::tools {

// Each batch weighs as much as it has targets that count, so the batch size doesn't matter.
class Means {
 public:
  explicit Means(std::optional<std::int64_t> ignore_index) : ignore_index_(ignore_index) {}

  void add(const Scores& scores, const Tensor& targets);

  // The numbers are null if no target counted.
  [[nodiscard]] Json json() const;
  [[nodiscard]] std::string text() const;

 private:
  [[nodiscard]] double loss() const { return sums_.loss / weight_; }
  [[nodiscard]] double accuracy() const { return sums_.accuracy / weight_; }

  std::optional<std::int64_t> ignore_index_;
  Scores sums_;
  double weight_ = 0;
};

}  // namespace stepdown::tools
