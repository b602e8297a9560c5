#include "core/plan/partition.hpp"

#include <algorithm>

namespace stepdown::core {
namespace {

constexpr std::size_t kNoPart = SIZE_MAX;

// The parts' nodes, without their inputs and outputs.
std::vector<Part> group_nodes(const Graph& graph, const Placement& placement) {
  std::vector<std::size_t> waiting(graph.nodes.size(), 0);
  std::vector<std::vector<NodeId>> readers(graph.nodes.size());
  // Earliest first, which keeps the model's own order and with it short lifetimes. Under null are
  // leaves and views, which come between parts.
  std::map<const Device*, std::set<NodeId>> ready;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (const NodeId input : graph.nodes[id].inputs) readers[input].push_back(id);
    waiting[id] = graph.nodes[id].inputs.size();
    if (waiting[id] == 0) ready[nullptr].insert(id);
  }
  const auto drain = [&](const Device* device) {
    std::vector<NodeId> taken;
    for (std::set<NodeId>& queue = ready[device]; !queue.empty();) {
      taken.push_back(queue.extract(queue.begin()).value());
      for (const NodeId reader : readers[taken.back()]) {
        if (--waiting[reader] == 0) ready[placement.nodes[reader].device].insert(reader);
      }
    }
    return taken;
  };

  std::vector<Part> parts;
  while (true) {
    drain(nullptr);
    NodeId earliest = graph.nodes.size();
    for (const auto& [device, queue] : ready) {
      if (!queue.empty()) earliest = std::min(earliest, *queue.begin());
    }
    if (earliest == graph.nodes.size()) return parts;
    const Device* device = placement.nodes[earliest].device;
    parts.push_back({device, {drain(device)}});
  }
}

void sort_and_merge(std::vector<NodeId>& ids) {
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

}  // namespace

std::vector<Part> partition(const Graph& graph, const Placement& placement) {
  std::vector<Part> parts = group_nodes(graph, placement);
  std::vector<std::size_t> part_of(graph.nodes.size(), kNoPart);
  for (std::size_t part = 0; part < parts.size(); ++part) {
    for (const NodeId id : parts[part].subgraph.nodes) part_of[id] = part;
  }
  const auto leaves_its_part = [&](NodeId id) {
    if (part_of[id] != kNoPart) parts[part_of[id]].subgraph.outputs.push_back(id);
  };
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (const NodeId input : graph.nodes[id].inputs) {
      if (part_of[input] == part_of[id] || graph.nodes[input].constant) continue;
      leaves_its_part(input);
      if (part_of[id] != kNoPart) parts[part_of[id]].subgraph.inputs.push_back(input);
    }
  }
  for (const NodeId output : graph.outputs) leaves_its_part(output);
  for (Part& part : parts) {
    sort_and_merge(part.subgraph.inputs);
    sort_and_merge(part.subgraph.outputs);
  }
  return parts;
}

NodeId buffer_owner(const Graph& graph, const Placement& placement, NodeId id) {
  while (graph.nodes[id].op != kLeaf && placement.nodes[id].device == nullptr) {
    id = graph.nodes[id].inputs[0];
  }
  return id;
}

}  // namespace stepdown::core
