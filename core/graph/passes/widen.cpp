#include "core/graph/passes/widen.hpp"

#include <algorithm>

#include "core/graph/algebra.hpp"

namespace stepdown::core {
namespace {

bool is_half(Type type) { return is_float(type) && type_info(type).bytes == 2; }

}  // namespace

bool computes_in_halves(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  return node.op != STEPDOWN_OP_CAST && !is_rare(node.op) &&
         std::ranges::any_of(node.inputs,
                             [&](NodeId input) { return is_half(graph.nodes[input].type.type); });
}

Graph widen(Graph graph, Evaluator evaluator, const std::function<Widening(NodeId)>& choice) {
  Builder builder(evaluator);
  std::vector<Value> narrow(graph.nodes.size());
  std::vector<Value> wide(graph.nodes.size());
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    Node node = graph.nodes[id];
    const Widening chosen = computes_in_halves(graph, id) ? choice(id) : Widening::kNo;
    const bool follows = std::ranges::any_of(
        node.inputs, [&](NodeId input) { return wide[input] && !wide[input].is_constant(); });
    if (chosen == Widening::kNo || (chosen == Widening::kIfAnInputIs && !follows)) {
      for (NodeId& input : node.inputs) input = narrow[input].id();
      narrow[id] = builder.append(std::move(node));
      continue;
    }
    builder.set_origins(node.origins);
    std::vector<Value> inputs;
    inputs.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) {
      if (!wide[input]) wide[input] = widened(narrow[input]);
      inputs.push_back(wide[input]);
    }
    wide[id] = builder.emit(node.op, inputs, node.attributes, node.type);
    narrow[id] = cast(wide[id], node.type.type);
  }
  for (const NodeId input : graph.inputs) builder.graph().inputs.push_back(narrow[input].id());
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const NodeId output : graph.outputs) outputs.push_back(narrow[output]);
  return builder.finish(outputs);
}

}  // namespace stepdown::core
