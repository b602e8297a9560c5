// A small graph for each op, to try a backend with.
#pragma once

#include "core/graph/graph.hpp"

namespace stepdown::core {

struct Sample {
  Graph graph;  // One node, and its inputs and constants.
  std::vector<Tensor> inputs;
  Tensor expected;  // From `reference`.
};

// The forms of one op on one type; none if the op doesn't take the type. The numbers have all
// their digits, since small integers would hide lost precision.
std::vector<Sample> samples_of(Op op, Type type);

}  // namespace stepdown::core
