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

// Names a shape, attributes or a constant that may be another for inputs of other sizes. See
// recorder.hpp.
using Symbol = std::uint32_t;
inline constexpr Symbol kFixed = 0;

struct Symbols {
  Symbol shape = kFixed;
  Symbol attributes = kFixed;
  Symbol constant = kFixed;

  // Those that aren't kFixed.
  void append_to(std::vector<Symbol>& list) const {
    for (const Symbol symbol : {shape, attributes, constant}) {
      if (symbol != kFixed) list.push_back(symbol);
    }
  }
};

struct Node {
  Op op = kLeaf;
  std::vector<NodeId> inputs{};
  Attributes attributes{};
  TensorType type{};
  ConstantPtr constant{};
  std::vector<Origin> origins{};  // Ascending.
  Symbols symbols{};

  // As an operand.
  [[nodiscard]] bool varies() const {
    return symbols.shape != kFixed || symbols.constant != kFixed;
  }
  // A constant that is the same for all shapes, and too large for a plugin to see while it
  // compiles.
  [[nodiscard]] bool is_weight() const {
    return constant && !varies() && constant->tiny() == nullptr;
  }
};

// An input or a constant that could stand for the node.
Node leaf_like(const Node& node);

// Whether two nodes agree in all that resizing never changes: the op, the element type, the rank,
// and being a constant or empty.
bool is_alike(const Node& a, const Node& b);

class Recorder;

// They follow a graph from pass to pass. Either may be absent.
struct Observers {
  Recorder* recorder = nullptr;
  std::function<void()> yield{};  // Is called every so many nodes, and may throw.
};

struct Graph {
  std::deque<Node> nodes;  // Each after those that it reads. Appending moves none.
  std::vector<NodeId> inputs;
  std::vector<NodeId> outputs;
  Observers observers{};
};

// How often each node is read, counting each output of the graph as one read.
std::vector<std::size_t> use_counts(const Graph& graph);

// Drops the nodes that no output needs, except inputs.
Graph prune(Graph graph);

}  // namespace stepdown::core
