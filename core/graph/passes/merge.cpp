#include "core/graph/passes/merge.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/graph/hasher.hpp"

namespace stepdown::core {
namespace {

// A heavy node is seldom repeated, and a second reader would keep it from fusing with its first.
bool may_merge(const Node& node) {
  return node.op == kLeaf ? node.constant != nullptr : !op_info(node.op).is_heavy();
}

void add_origins(Node& to, const Node& from) {
  std::vector<Origin> both;
  std::ranges::set_union(to.origins, from.origins, std::back_inserter(both));
  to.origins = std::move(both);
}

}  // namespace

Graph merge_equal_nodes(Graph graph) {
  std::vector<NodeId> kept(graph.nodes.size());
  std::unordered_map<std::uint64_t, NodeId> first_with;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    for (NodeId& input : node.inputs) input = kept[input];
    kept[id] = id;
    if (!may_merge(node)) continue;
    Hasher key;
    key.add_op_of(node).add_contents_of(node);
    for (const NodeId input : node.inputs) key.add(input);
    kept[id] = first_with.try_emplace(key.value(), id).first->second;
    if (kept[id] != id) add_origins(graph.nodes[kept[id]], node);
  }
  for (NodeId& output : graph.outputs) output = kept[output];
  return prune(std::move(graph));
}

}  // namespace stepdown::core
