#include "core/plan/declined_ops.hpp"

#include <algorithm>

namespace stepdown::core {

void merge_declined(std::vector<DeclinedOp>& all, const DeclinedOp& more) {
  // What was found may be a size, which differs from node to node.
  const auto cause = [](const DeclinedOp& of) {
    return std::tie(of.op, of.part_of, of.is_taken_in_parts, of.backend, of.reason.code,
                    of.reason.required);
  };
  const auto same =
      std::ranges::find_if(all, [&](const DeclinedOp& each) { return cause(each) == cause(more); });
  if (same == all.end()) {
    all.push_back(more);
  } else {
    same->count += more.count;
  }
}

void DeclinedOps::add_decomposed(const Graph& graph, const Placement& placement) {
  const FlatGraph flat(graph);
  for (const NodeId id : placement.to_decompose) {
    const Node& node = graph.nodes[id];
    const Assignment& assignment = placement.nodes[id];
    const Device& device = *assignment.device;
    const Answers& answers = answers_for(device, flat, id);
    const DeclinedOp whole{.backend = device.id(),
                           .op = node.op,
                           .is_taken_in_parts = true,
                           .reason = answers.whole.reason};
    merge_declined(decomposed_, at(node, whole));
    // Those parts become nodes, and are counted as such.
    for (const DeclinedOp& part : answers.parts)
      composites_.try_emplace({node.origins, part.op}, node.op);
  }
}

std::vector<DeclinedOp> DeclinedOps::list_for(const Graph& graph, const Placement& placement) {
  std::vector<DeclinedOp> all = decomposed_;
  const auto has_declines = [](const Assignment& each) { return !each.declined.empty(); };
  if (std::ranges::none_of(placement.nodes, has_declines)) return all;
  const FlatGraph flat(graph);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!computes(node)) continue;
    for (const auto& [backend, reason] : placement.nodes[id].declined) {
      const Device* device = open_device(backend);
      if (device == nullptr) continue;  // It was left out of the whole plan.
      const Answers& answers = answers_for(*device, flat, id);
      const Support& whole = answers.whole;
      const bool is_placements_choice = reason.code.starts_with("placement.");
      const bool is_taken = whole.form == Support::kAsItIs || whole.form == Support::kWidened;
      if (is_placements_choice && is_taken) continue;
      const DeclinedOp declined{.backend = backend,
                                .op = node.op,
                                .is_taken_in_parts = whole.form == Support::kDecomposed,
                                .reason = is_placements_choice ? whole.reason : reason};
      merge_declined(all, at(node, declined));
      for (const DeclinedOp& part : answers.parts) merge_declined(all, at(node, part));
    }
  }
  return all;
}

const DeclinedOps::Answers& DeclinedOps::answers_for(const Device& device, const FlatGraph& flat,
                                                     NodeId id) {
  const Graph& graph = flat.graph();
  const Op op = graph.nodes[id].op;
  const std::uint64_t key = query_key(device, graph, graph.nodes[id]);
  if (const auto known = answers_.find(key); known != answers_.end()) return known->second;

  Answers answers{support_of(device, flat, id, turn_)};
  const Support::Form form = answers.whole.form;
  if (op_info(op).is_composite() && (form == Support::kDeclined || form == Support::kDecomposed)) {
    const OfferedParts parts = offer_parts(device, graph, id, {}, turn_);
    for (NodeId part = 0; part < parts.answers.size(); ++part) {
      if (!parts.is_declined(part)) continue;
      merge_declined(answers.parts, {.backend = device.id(),
                                     .op = parts.graph.nodes[part].op,
                                     .part_of = op,
                                     .reason = parts.answers[part].reason});
    }
  }
  return answers_[key] = std::move(answers);
}

const Device* DeclinedOps::open_device(const std::string& id) const {
  for (const auto& [position, offer] : backends_.reached()) {
    if (offer.device != nullptr && offer.device->id() == id) return offer.device;
  }
  return nullptr;
}

// Adds where it comes from.
DeclinedOp DeclinedOps::at(const Node& node, DeclinedOp declined) const {
  if (!node.origins.empty()) declined.origin = node.origins.front();
  const auto composite = composites_.find({node.origins, declined.op});
  if (declined.part_of == kLeaf && composite != composites_.end())
    declined.part_of = composite->second;
  return declined;
}

}  // namespace stepdown::core
