#include "core/plan/provenance.hpp"

namespace stepdown::core {
namespace {

void find_copy_ends(const Graph& graph, const Placement& placement, Provenance& provenance) {
  const auto note_read = [&](NodeId value, std::optional<NodeId> reader) {
    const NodeId owner = buffer_owner(graph, placement, value);
    if (graph.nodes[owner].constant) return;
    const Device* from = placement.nodes[owner].device;
    const Device* to = reader ? placement.nodes[*reader].device : nullptr;
    if (from != nullptr && to != nullptr && from->domain() == to->domain()) return;
    for (const Device* device : {from, to}) {
      if (device == nullptr || device->in_host_memory()) continue;
      provenance.copies.try_emplace({owner, device->domain()},
                                    CopyEnds{behind_reshapes(graph, owner), reader});
    }
  };
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (placement.nodes[id].device == nullptr) continue;
    for (const NodeId input : graph.nodes[id].inputs) note_read(input, id);
  }
  for (const NodeId output : graph.outputs) note_read(output, std::nullopt);
}

}  // namespace

Provenance take_provenance(Graph& graph, Placement& placement, const std::vector<Part>& parts,
                           std::vector<DeclinedOp> declined_ops) {
  Provenance provenance;
  find_copy_ends(graph, placement, provenance);
  provenance.nodes.reserve(graph.nodes.size());
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    Assignment& assignment = placement.nodes[id];
    Node& node = graph.nodes[id];
    provenance.nodes.push_back({.origins = std::move(node.origins),
                                .assignment = {assignment.device, std::move(assignment.declined)},
                                .op = node.op,
                                .is_heavy = node.op != kLeaf && op_info(node.op).is_heavy()});
  }
  for (const Part& part : parts) provenance.parts.push_back(part.subgraph.nodes);
  provenance.declined_ops = std::move(declined_ops);
  return provenance;
}

}  // namespace stepdown::core
