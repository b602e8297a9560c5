#include "core/graph/passes/transformers.hpp"

#include <algorithm>

#include "core/graph/passes/attention_pattern.hpp"
#include "core/graph/passes/merge.hpp"
#include "core/graph/passes/rotary_pattern.hpp"

namespace stepdown::core {

Graph recognise_transformers(Graph graph, Evaluator evaluator) {
  const auto has = [&](Op op) { return std::ranges::count(graph.nodes, op, &Node::op) > 0; };
  if (has(STEPDOWN_OP_SOFTMAX) && has(STEPDOWN_OP_MATMUL)) {
    graph = rewrite(std::move(graph), evaluator, [](const Site& site) {
      const Value found = recognise_attention(site);
      return found ? found : recognise_rotary(site.value);
    });
  }
  // Each layer works out the same positions, angles and masks for itself.
  return has(STEPDOWN_OP_ATTENTION) ? merge_equal_nodes(std::move(graph)) : std::move(graph);
}

}  // namespace stepdown::core
