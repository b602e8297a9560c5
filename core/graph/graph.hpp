// A graph with concrete shapes. Every node has one output, so a node and its value are one thing.
#pragma once

#include <deque>

#include "core/graph/constant.hpp"
#include "core/graph/ops.hpp"

namespace stepdown::core {

using NodeId = std::size_t;

// The position of a node in the user's model.
using Origin = std::size_t;

// The op of inputs and constants.
inline constexpr Op kLeaf = 0;

struct Node {
  Op op = kLeaf;
  std::vector<NodeId> inputs{};
  Attributes attributes{};
  TensorType type{};
  ConstantPtr constant{};
  std::vector<Origin> origins{};  // Ascending.
};

struct Graph {
  std::deque<Node> nodes;  // Each after those that it reads. Appending moves none.
  std::vector<NodeId> inputs;
  std::vector<NodeId> outputs;
};

// How often each node is read, counting each output of the graph as one read.
std::vector<std::size_t> use_counts(const Graph& graph);

// Drops the nodes that no output needs, except inputs.
Graph prune(Graph graph);

}  // namespace stepdown::core
