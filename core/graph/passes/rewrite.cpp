#include "core/graph/passes/rewrite.hpp"

#include <set>

namespace stepdown::core {
namespace {

// The nodes from `first_new` on replace `root` and all between it and the older nodes they read.
void inherit_origins(Graph& graph, NodeId root, NodeId first_new) {
  std::set<NodeId> seen;
  for (NodeId id = first_new; id < graph.nodes.size(); ++id) {
    seen.insert(graph.nodes[id].inputs.begin(), graph.nodes[id].inputs.end());
  }
  std::set<Origin> origins;
  for (std::vector<NodeId> pending{root}; !pending.empty();) {
    const Node& node = graph.nodes[pending.back()];
    pending.pop_back();
    origins.insert(node.origins.begin(), node.origins.end());
    for (const NodeId input : node.inputs) {
      if (seen.insert(input).second) pending.push_back(input);
    }
  }
  for (NodeId id = first_new; id < graph.nodes.size(); ++id) {
    if (graph.nodes[id].op != kLeaf) graph.nodes[id].origins.assign(origins.begin(), origins.end());
  }
}

}  // namespace

Graph rewrite(Graph graph, Evaluator evaluator, const Rule& rule) {
  const std::vector<std::size_t> old_uses = use_counts(graph);
  Builder builder(evaluator, graph.observers);
  std::vector<Value> moved;
  std::vector<std::size_t> uses;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (NodeId& input : graph.nodes[id].inputs) input = moved[input].id();
    Value value = builder.append(std::move(graph.nodes[id]));
    if (const Value replacement = value.op() == kLeaf ? Value() : rule({value, id, uses})) {
      inherit_origins(builder.graph(), value.id(), value.id() + 1);
      value = replacement;
    }
    uses.resize(builder.graph().nodes.size(), 0);
    uses[value.id()] += old_uses[id];
    moved.push_back(value);
  }
  for (const NodeId input : graph.inputs) builder.graph().inputs.push_back(moved[input].id());
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const NodeId output : graph.outputs) outputs.push_back(moved[output]);
  return builder.finish(outputs);
}

}  // namespace stepdown::core
