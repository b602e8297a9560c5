#include "plugins/onednn/fusion.hpp"

#include <unordered_map>
#include <unordered_set>

namespace stepdown::onednn {
namespace {

using plugin::Node;
using plugin::Value;

bool is_bias(const Value& value, const Node& layer) {
  const std::int64_t columns = layer.output.shape.back();
  return is_dense_layer(layer) && value.constant != 0 && value.count() == columns &&
         (value.shape.empty() || value.shape.back() == columns);
}

// Only in this order: oneDNN's fast kernels take a sum as their first post-op or not at all.
bool absorb(Group& group, const Node& next) {
  const Value& so_far = group.result();
  if (group.activation || next.output.shape != so_far.shape) return false;
  if (next.op != STEPDOWN_OP_ADD) return (group.activation = activation_of(next)).has_value();

  const Value& other = next.inputs[next.inputs[0].id == so_far.id ? 1 : 0];
  if (group.bias == nullptr && is_bias(other, *group.head)) {
    group.bias = &other;
    return true;
  }
  if (group.residual != nullptr || other.shape != so_far.shape) return false;
  group.residual = &other;
  return true;
}

}  // namespace

bool is_dense_layer(const Node& node) {
  return node.op == STEPDOWN_OP_MATMUL && node.inputs[1].constant != 0 &&
         node.inputs[1].shape.size() == 2;
}

std::vector<Group> fuse(const plugin::Subgraph& subgraph) {
  // Null for a value that is read more than once, or leaves the subgraph.
  std::unordered_map<std::uint64_t, const Node*> only_reader;
  for (const Node& node : subgraph.nodes) {
    for (const Value& input : node.inputs) {
      if (!only_reader.try_emplace(input.id, &node).second) only_reader[input.id] = nullptr;
    }
  }
  for (const Value& output : subgraph.outputs) only_reader[output.id] = nullptr;

  std::vector<Group> groups;
  std::unordered_set<const Node*> taken;
  for (const Node& node : subgraph.nodes) {
    if (taken.contains(&node)) continue;
    Group& group = groups.emplace_back(Group{.head = &node, .nodes = {&node}});
    if (node.op != STEPDOWN_OP_CONV && !is_dense_layer(node)) continue;
    for (const Node* next = only_reader[node.id()];
         next != nullptr && !taken.contains(next) && absorb(group, *next);
         next = only_reader[next->id()]) {
      group.nodes.push_back(next);
      taken.insert(next);
    }
  }
  // A group runs where its last node stood, since its residual may come after its head.
  std::sort(groups.begin(), groups.end(),
            [](const Group& a, const Group& b) { return a.nodes.back() < b.nodes.back(); });
  return groups;
}

}  // namespace stepdown::onednn
