#include "core/graph/graph.hpp"

namespace stepdown::core {

Node leaf_like(const Node& node) {
  return {.type = node.type,
          .constant = node.constant,
          .symbols = {.shape = node.symbols.shape, .constant = node.symbols.constant}};
}

bool is_alike(const Node& a, const Node& b) {
  return a.op == b.op && a.type.type == b.type.type && a.type.rank() == b.type.rank() &&
         !a.constant == !b.constant && (a.type.count() == 0) == (b.type.count() == 0);
}

std::vector<std::size_t> use_counts(const Graph& graph) {
  std::vector<std::size_t> uses(graph.nodes.size(), 0);
  for (const Node& node : graph.nodes) {
    for (const NodeId input : node.inputs) ++uses[input];
  }
  for (const NodeId output : graph.outputs) ++uses[output];
  return uses;
}

Graph prune(Graph graph) {
  std::vector<bool> needed(graph.nodes.size(), false);
  for (const NodeId id : graph.inputs) needed[id] = true;
  for (const NodeId id : graph.outputs) needed[id] = true;
  for (NodeId id = graph.nodes.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const NodeId input : graph.nodes[id].inputs) needed[input] = true;
  }

  std::vector<NodeId> moved(graph.nodes.size());
  std::deque<Node> kept;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (!needed[id]) continue;
    moved[id] = kept.size();
    for (NodeId& input : graph.nodes[id].inputs) input = moved[input];
    kept.push_back(std::move(graph.nodes[id]));
  }
  graph.nodes = std::move(kept);
  for (NodeId& id : graph.inputs) id = moved[id];
  for (NodeId& id : graph.outputs) id = moved[id];
  return graph;
}

}  // namespace stepdown::core
