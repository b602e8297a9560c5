// The simulated engines. Those that a careful caller must pass over come first.
#pragma once

#include "tests/gpusim/cudnn/graph.hpp"

namespace gpusim {

struct Engine {
  std::string name = "real";
  std::vector<cudnnBackendNumericalNote_t> numerical{};
  std::vector<cudnnBackendBehaviorNote_t> behaviour{};
  std::int64_t workspace = 0;
  bool rounds_float32 = false;
};

std::vector<const Engine*> engines_for(const Graph& graph, cudnnBackendHeurMode_t mode);

// Checks the pointers of a variant pack, and returns the work.
Work bind(const std::shared_ptr<const Graph>& graph, const Engine& engine, const Descriptor& pack);

}  // namespace gpusim
