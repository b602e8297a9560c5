// A graph as the C data of plugin.h. A value's id is its NodeId.
#pragma once

#include <map>

#include <stepdown/plugin/graph.hpp>

#include "core/graph/symbols.hpp"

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
  // Only these nodes, with the sizes that `values` gives them. It points into that too.
  FlatGraph(const Graph& graph, const Subgraph& subgraph, const SymbolValues& values);
  FlatGraph(const FlatGraph&) = delete;
  FlatGraph& operator=(const FlatGraph&) = delete;

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const stepdown_node& node(NodeId id) const { return nodes_[position_of(id)]; }

 private:
  void flatten(std::span<const NodeId> computed, const SymbolValues& values);
  [[nodiscard]] std::size_t position_of(NodeId id) const;

  const Graph& graph_;
  std::vector<NodeId> ids_;  // Ascending. The next two are in this order.
  std::vector<stepdown_value> values_;
  std::vector<stepdown_node> nodes_;
  std::vector<stepdown_attribute> attributes_;
  std::vector<const stepdown_value*> input_lists_;
  std::vector<const stepdown_attribute*> attribute_lists_;
};

// The way back from the C++ values of a subgraph, which must outlive it unchanged.
class FlatSubgraph {
 public:
  explicit FlatSubgraph(const plugin::Subgraph& subgraph);
  FlatSubgraph(const FlatSubgraph&) = delete;
  FlatSubgraph& operator=(const FlatSubgraph&) = delete;

  [[nodiscard]] const stepdown_subgraph& get() const { return flat_; }

 private:
  const stepdown_value* add(const plugin::Value& value);
  const stepdown_value* const* add(const std::vector<plugin::Value>& values);

  std::map<std::uint64_t, stepdown_value> values_;
  std::deque<std::vector<const stepdown_value*>> value_lists_;
  std::deque<stepdown_attribute> attributes_;
  std::deque<std::vector<const stepdown_attribute*>> attribute_lists_;
  std::deque<stepdown_node> nodes_;
  std::vector<const stepdown_node*> node_list_;
  stepdown_subgraph flat_{};
};

}  // namespace stepdown::core
