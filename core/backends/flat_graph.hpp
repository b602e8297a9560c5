// A graph as the C data of plugin.h. A value's id is its NodeId.
#pragma once

#include <stepdown/plugin.h>

#include "core/graph/graph.hpp"

namespace stepdown::core {

// Part of a graph, for one backend to compile.
struct Subgraph {
  std::vector<NodeId> nodes{};
  std::vector<NodeId> inputs{};
  std::vector<NodeId> outputs{};
};

// Points into the graph, which must outlive it unchanged.
class FlatGraph {
 public:
  explicit FlatGraph(const Graph& graph);
  FlatGraph(const FlatGraph&) = delete;
  FlatGraph& operator=(const FlatGraph&) = delete;

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const stepdown_node& node(NodeId id) const { return nodes_[id]; }

 private:
  const Graph& graph_;
  std::vector<stepdown_value> values_;
  std::vector<stepdown_node> nodes_;
  std::vector<stepdown_attribute> attributes_;
  std::vector<const stepdown_value*> input_lists_;
  std::vector<const stepdown_attribute*> attribute_lists_;
};

}  // namespace stepdown::core
