// A graph with inputs, and the results that a backend should give.
#pragma once

#include <random>

#include "core/graph/graph.hpp"

namespace stepdown::core {

struct Sample {
  Graph graph;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;  // From `reference`.

  // What `reference` gives for each node.
  [[nodiscard]] std::vector<Tensor> all_values() const;
  void compute_expected();

  // Its nodes with their shapes and attributes, one to a line, and its inputs if they are few.
  [[nodiscard]] std::string text() const;
};

// A plugin is never given an input that no node reads.
Sample without_unread_inputs(Sample sample);

// Evenly spread from `least` up to `most`.
Tensor random_tensor(TensorType type, double least, double most, std::minstd_rand& random);

}  // namespace stepdown::core
