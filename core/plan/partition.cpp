#include "core/plan/partition.hpp"

#include <algorithm>

#include "core/graph/attention.hpp"

namespace stepdown::core {
namespace {

constexpr std::size_t kNoPart = SIZE_MAX;

// Compiling so many nodes takes a CPU plugin a few hundredths of a second, and reading so many
// bytes of weights a few tenths.
constexpr std::size_t kMaxPartNodes = 8192;
constexpr std::uint64_t kMaxPartWeightBytes = std::uint64_t{256} << 20;

std::uint64_t weight_bytes_of(const Graph& graph, const Node& node) {
  std::uint64_t bytes = 0;
  for (const NodeId id : node.inputs) {
    const Node& input = graph.nodes[id];
    if (input.is_weight()) bytes += input.type.bytes();
  }
  return bytes;
}

NodeId behind_casts(const Graph& graph, NodeId id) {
  while (graph.nodes[id].op == STEPDOWN_OP_CAST) id = graph.nodes[id].inputs[0];
  return id;
}

// A cache is an input of varying size that comes out again with more joined to it. Its work is all
// that follows from there, up to the next layer that has weights.
//
// One that stays in place has a size that seldom changes, so attention on it is cut apart only if
// it has a mask. The first always is, which parts the work on positions and lengths from the rest.
std::vector<bool> find_cache_work(const Graph& graph) {
  std::vector<bool> on_cache(graph.nodes.size(), false);
  std::set<NodeId> caches;
  for (const NodeId output : graph.outputs) {
    const NodeId id = behind_casts(graph, output);
    const Op op = graph.nodes[id].op;
    if (op != STEPDOWN_OP_CONCAT && op != STEPDOWN_OP_WRITE_ROWS) continue;
    const NodeId past = behind_casts(graph, graph.nodes[id].inputs[0]);
    const Node& first = graph.nodes[past];
    on_cache[id] = first.op == kLeaf && !first.constant && first.varies();
    if (on_cache[id]) caches.insert(past);
  }
  bool is_first = true;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!is_attention_with_past(node)) continue;
    const NodeId past = behind_casts(graph, node.inputs[AttentionInputs::kPastKeys]);
    on_cache[id] =
        is_first || caches.contains(past) || AttentionInputs{node.inputs.size()}.has_mask();
    is_first = false;
  }
  const auto is_on_cache = [&](NodeId id) { return bool{on_cache[id]}; };
  const auto is_constant = [&](NodeId id) { return graph.nodes[id].constant != nullptr; };
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (std::ranges::none_of(node.inputs, is_on_cache)) continue;
    const bool is_layer =
        op_info(node.op).is_heavy() && std::ranges::any_of(node.inputs, is_constant);
    on_cache[id] = !is_layer && weight_bytes_of(graph, node) == 0;
  }
  return on_cache;
}

// Adds these nodes as one part, or as several if they are too many. A cut for the weights' sake
// comes before a layer, where it parts nothing that a plugin would fuse.
void add_parts(const Graph& graph, const Device* device, const std::vector<NodeId>& nodes,
               std::size_t max_nodes, std::vector<Part>& parts) {
  parts.push_back({device, {}});
  std::uint64_t weight_bytes = 0;
  for (const NodeId id : nodes) {
    const Node& node = graph.nodes[id];
    const std::uint64_t own_bytes = weight_bytes_of(graph, node);
    const bool is_layer = op_info(node.op).is_heavy() && own_bytes > 0;
    const bool has_enough_weights = is_layer && weight_bytes >= kMaxPartWeightBytes;
    if (has_enough_weights || parts.back().subgraph.nodes.size() == max_nodes) {
      parts.push_back({device, {}});
      weight_bytes = 0;
    }
    parts.back().subgraph.nodes.push_back(id);
    weight_bytes = saturated_sum(weight_bytes, own_bytes);
  }
}

// The parts' nodes, without their inputs and outputs.
std::vector<Part> group_nodes(const Graph& graph, const Placement& placement,
                              const PartLimits& limits) {
  // Nodes that may share a part: their device, and whether they work on a cache. Those without a
  // device are leaves and views, which come between parts.
  using Kind = std::pair<const Device*, bool>;
  constexpr Kind kBetweenParts{nullptr, false};
  const std::vector<bool> on_cache = find_cache_work(graph);
  const auto kind_of = [&](NodeId id) {
    const Device* device = placement.nodes[id].device;
    return Kind{device, device != nullptr && on_cache[id]};
  };

  std::vector<std::size_t> waiting(graph.nodes.size(), 0);
  std::vector<std::vector<NodeId>> readers(graph.nodes.size());
  // Earliest first, which keeps the model's own order and with it short lifetimes.
  std::map<Kind, std::set<NodeId>> ready;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (const NodeId input : graph.nodes[id].inputs) readers[input].push_back(id);
    waiting[id] = graph.nodes[id].inputs.size();
    if (waiting[id] == 0) ready[kBetweenParts].insert(id);
  }
  const auto drain = [&](const Kind& kind) {
    std::vector<NodeId> taken;
    for (std::set<NodeId>& queue = ready[kind]; !queue.empty();) {
      if (graph.observers.yield) graph.observers.yield();
      taken.push_back(queue.extract(queue.begin()).value());
      for (const NodeId reader : readers[taken.back()]) {
        if (--waiting[reader] == 0) ready[kind_of(reader)].insert(reader);
      }
    }
    return taken;
  };

  std::vector<Part> parts;
  while (true) {
    drain(kBetweenParts);
    NodeId earliest = graph.nodes.size();
    for (const auto& [kind, queue] : ready) {
      if (!queue.empty()) earliest = std::min(earliest, *queue.begin());
    }
    if (earliest == graph.nodes.size()) return parts;
    const Kind kind = kind_of(earliest);
    const Device* device = kind.first;
    const std::size_t max_nodes = limits.contains(device) ? limits.at(device) : kMaxPartNodes;
    add_parts(graph, device, drain(kind), max_nodes, parts);
  }
}

void sort_and_merge(std::vector<NodeId>& ids) {
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

}  // namespace

std::vector<Part> partition(const Graph& graph, const Placement& placement,
                            const PartLimits& limits) {
  std::vector<Part> parts = group_nodes(graph, placement, limits);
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
