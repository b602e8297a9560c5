// Which outputs of a model feed which inputs, and what a state takes each of those inputs for.
#pragma once

#include "core/plan/bindings.hpp"

namespace stepdown::core {

// The names of an output, and of the input that it feeds.
using PairNames = std::pair<std::string, std::string>;

// Without names, it pairs the outputs and inputs of a cache by theirs.
std::vector<StatePair> find_pairs(const onnx::Model& model, std::span<const PairNames> names);

// An input that a state feeds, as the model declares it.
struct StateInput {
  StateInput(const onnx::Model& model, std::span<const StatePair> pairs, std::size_t position);

  std::string name;
  // That of a cache, which has a row for each token and starts with none.
  std::optional<std::size_t> row_axis;
  // Its rows are for an encoder's tokens. A decoder computes them once, and then only reads them.
  bool is_cross_attention;
};

// An empty cache, or else zeros. Free sizes come from the feeds that are there.
Tensor first_value(const onnx::Port& port, std::optional<std::size_t> row_axis,
                   const onnx::Model& model, std::span<const Feed> feeds);

}  // namespace stepdown::core
