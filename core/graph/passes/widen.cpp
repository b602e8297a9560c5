#include "core/graph/passes/widen.hpp"

#include <algorithm>

#include "core/graph/algebra.hpp"
#include "core/graph/hasher.hpp"
#include "core/graph/recorder.hpp"

namespace stepdown::core {
namespace {

// A translator that works in float32 ends with such a cast. Unlike one of the model's own, it
// needn't round for a reader that is widened too.
bool is_translators_narrowing(const Graph& graph, const Node& node) {
  if (node.op != STEPDOWN_OP_CAST || !is_half(node.type.type) || node.origins.empty()) return false;
  const Node& input = graph.nodes[node.inputs[0]];
  return input.type.type == STEPDOWN_FLOAT32 &&
         std::ranges::count(input.origins, node.origins[0]) > 0;
}

// A square, another power or an exponential.
bool grows_fast(const Node& node) {
  const bool is_square = node.op == STEPDOWN_OP_MUL && node.inputs[0] == node.inputs[1];
  return is_square || node.op == STEPDOWN_OP_POW || node.op == STEPDOWN_OP_EXP;
}

// As a step, since folding the cast would otherwise pin a constant that varies, such as a mask.
Value widened_operand(Value x) {
  return repeatably({x}, Hasher().add("widened").value(),
                    [](const std::vector<Value>& inputs) { return widened(inputs[0]); });
}

// The same node, with the same sizes and symbols, on operands that are wide already.
Value widened_node(Builder& builder, Node node, const std::vector<Value>& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) node.inputs[i] = inputs[i].id();
  if (is_half(node.type.type)) node.type.type = STEPDOWN_FLOAT32;
  return builder.append(std::move(node));
}

}  // namespace

bool computes_in_halves(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  return node.op != STEPDOWN_OP_CAST && !is_rare(node.op) &&
         std::ranges::any_of(node.inputs,
                             [&](NodeId input) { return is_half(graph.nodes[input].type.type); });
}

Graph widen(Graph graph, Evaluator evaluator, const std::function<Widening(NodeId)>& choice) {
  Builder builder(evaluator, graph.observers);
  std::vector<Value> narrow(graph.nodes.size());
  std::vector<Value> wide(graph.nodes.size());
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    Node node = graph.nodes[id];
    const Widening chosen = computes_in_halves(graph, id) ? choice(id) : Widening::kNo;
    const bool follows = std::ranges::any_of(
        node.inputs, [&](NodeId input) { return wide[input] && !wide[input].is_constant(); });
    if (chosen == Widening::kNo || (chosen == Widening::kIfAnInputIs && !follows)) {
      const bool widens = node.op == STEPDOWN_OP_CAST && node.type.type == STEPDOWN_FLOAT32;
      if (widens && follows) {
        narrow[id] = wide[node.inputs[0]];
        continue;
      }
      if (is_translators_narrowing(graph, node)) wide[id] = narrow[node.inputs[0]];
      for (NodeId& input : node.inputs) input = narrow[input].id();
      narrow[id] = builder.append(std::move(node));
      continue;
    }
    builder.set_origins(node.origins);
    std::vector<Value> inputs;
    inputs.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) {
      if (!wide[input]) wide[input] = widened_operand(narrow[input]);
      inputs.push_back(wide[input]);
    }
    wide[id] = widened_node(builder, node, inputs);
    narrow[id] = cast(wide[id], node.type.type);
  }
  for (const NodeId input : graph.inputs) builder.graph().inputs.push_back(narrow[input].id());
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const NodeId output : graph.outputs) outputs.push_back(narrow[output]);
  return builder.finish(outputs);
}

Graph widen_statistics(Graph graph, Evaluator evaluator) {
  std::vector<Widening> choices(graph.nodes.size(), Widening::kNo);
  bool has_any = false;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const bool is_elementwise = node.op != kLeaf && node.op <= STEPDOWN_OP_WHERE;
    if (is_elementwise || node.op == STEPDOWN_OP_RESHAPE || node.op == STEPDOWN_OP_EXPAND)
      choices[id] = Widening::kIfAnInputIs;

    const bool adds = node.op == STEPDOWN_OP_REDUCE_SUM || node.op == STEPDOWN_OP_REDUCE_MEAN;
    if (!adds || !is_half(node.type.type) || !grows_fast(graph.nodes[node.inputs[0]])) continue;
    choices[node.inputs[0]] = Widening::kYes;
    choices[id] = Widening::kYes;
    has_any = true;
  }
  if (!has_any) return graph;
  return widen(std::move(graph), evaluator, [&](NodeId id) { return choices[id]; });
}

}  // namespace stepdown::core
