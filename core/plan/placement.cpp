#include "core/plan/placement.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/graph/passes/composites.hpp"
#include "core/graph/passes/widen.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

// Whether a device takes all that `change` makes of one node.
template <class Change>
bool takes_as(const Device& device, const Graph& graph, NodeId id, const Change& change) {
  Node node = graph.nodes[id];
  Builder builder(reference::evaluate);
  for (NodeId& input : node.inputs) {
    const Node& source = graph.nodes[input];
    input = (source.constant ? builder.constant(source.constant) : builder.input(source.type)).id();
  }
  const Graph changed = change(builder.append(std::move(node)));
  const FlatGraph flat(changed);
  for (NodeId part = 0; part < changed.nodes.size(); ++part) {
    if (changed.nodes[part].op != kLeaf && device.refusal(flat.node(part))) return false;
  }
  return true;
}

bool takes_parts(const Device& device, const Graph& graph, NodeId id) {
  return op_info(graph.nodes[id].op).has_parts() && takes_as(device, graph, id, [](Value value) {
           return value.builder().finish({decompose(value)});
         });
}

bool takes_widened(const Device& device, const Graph& graph, NodeId id) {
  return computes_in_halves(graph, id) && takes_as(device, graph, id, [](Value value) {
           return widen(value.builder().finish({value}), reference::evaluate,
                        [](NodeId) { return Widening::kYes; });
         });
}

class Placer {
 public:
  Placer(const FlatGraph& flat, PlanBackends& backends, const Refusals& refusals)
      : flat_(flat),
        graph_(flat.graph()),
        backends_(backends),
        refusals_(refusals),
        placement_{std::vector<Assignment>(graph_.nodes.size()), {}, {}} {}

  Placement run() {
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      if (computes(id)) placement_.nodes[id] = assign(id, [](const Device&) { return true; });
    }
    if (!backends_.options().strict) dissolve_islands();
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      if (graph_.nodes[id].op == STEPDOWN_OP_RESHAPE) place_reshape(id);
    }
    return std::move(placement_);
  }

 private:
  [[nodiscard]] bool computes(NodeId id) const {
    return graph_.nodes[id].op != kLeaf && graph_.nodes[id].op != STEPDOWN_OP_RESHAPE;
  }

  [[nodiscard]] NodeId behind_reshapes(NodeId id) const {
    while (graph_.nodes[id].op == STEPDOWN_OP_RESHAPE) id = graph_.nodes[id].inputs[0];
    return id;
  }

  [[nodiscard]] const std::string& domain(NodeId id) const {
    return placement_.nodes[id].device->domain();
  }

  // A device that declines a node as it is may take it in float32, or as its parts. The node is
  // then marked for that rewrite.
  std::optional<Reason> refusal_in_any_form(const Device& device, NodeId id) {
    std::optional<Reason> reason = device.refusal(flat_.node(id));
    if (!reason) return std::nullopt;
    if (takes_widened(device, graph_, id)) {
      placement_.to_widen.insert(id);
    } else if (takes_parts(device, graph_, id)) {
      placement_.to_decompose.insert(id);
    } else {
      return reason;
    }
    return std::nullopt;
  }

  // To the first backend of the chain that takes it, among the devices that are `allowed`.
  template <class Allowed>
  Assignment assign(NodeId id, const Allowed& allowed) {
    Assignment assignment;
    std::vector<Decline> every_reason;
    bool only_unsupported = true;
    for (std::size_t position = backends_.first(); const Offer* offer = backends_.at(position);
         ++position) {
      if (offer->device == nullptr) {
        if (backends_.options().strict) fail_strict(id, offer->link.id, offer->reason);
        every_reason.push_back({offer->link.id, offer->reason});
        if (offer->is_left_out) assignment.declined.push_back(every_reason.back());
        only_unsupported = only_unsupported && !offer->is_left_out;
        continue;
      }
      // A `reference` that the user left out fills gaps in the others' ops, but hides no failure.
      if (!offer->link.listed && (!only_unsupported || assignment.declined.empty())) continue;
      const Device& device = *offer->device;
      std::optional<Reason> reason;
      if (const auto refused = refusals_.find({id, &device}); refused != refusals_.end()) {
        reason = refused->second.reason();
        only_unsupported = only_unsupported && refused->second.status() == STEPDOWN_UNSUPPORTED;
      } else if (!allowed(device)) {
        reason = {.code = "placement.not_worth_a_copy",
                  .message = "The node is cheap, and its neighbours run in other memory.",
                  .remedy = "None is needed: copying there and back would cost more."};
      } else {
        reason = refusal_in_any_form(device, id);
      }
      if (!reason) {
        assignment.device = &device;
        return assignment;
      }
      if (backends_.options().strict) fail_strict(id, device.id(), std::move(*reason));
      every_reason.push_back({device.id(), std::move(*reason)});
      assignment.declined.push_back(every_reason.back());
    }
    throw Failure(STEPDOWN_FAILED, none_usable("No backend is left for it.", every_reason), id);
  }

  [[noreturn]] static void fail_strict(NodeId id, const std::string& backend, Reason reason) {
    reason.message = fmt::format("Under `strict` it must run on {}. {}", backend, reason.message);
    reason.remedy = "Turn `strict` off to let a later backend take it.";
    throw Failure(STEPDOWN_FAILED, std::move(reason), id);
  }

  [[nodiscard]] const Device* first_device() const {
    for (std::size_t position = backends_.first(); const Offer* offer = backends_.at(position);
         ++position) {
      if (offer->device != nullptr && offer->link.listed) return offer->device;
    }
    return nullptr;
  }

  // A Reshape moves no data, so it never decides where anything runs.
  void place_reshape(NodeId id) {
    const NodeId source = graph_.nodes[id].inputs[0];
    const Device* device =
        graph_.nodes[source].op == kLeaf ? first_device() : placement_.nodes[source].device;
    if (device == nullptr || (graph_.nodes[source].op == kLeaf && !device->in_host_memory()))
      return;
    if (refusals_.contains({id, device}) || device->refusal(flat_.node(id))) return;
    placement_.nodes[id] = {device, placement_.nodes[source].declined};
  }

  // An island is a connected set of nodes in one device's memory. If none of them is heavy, copying
  // there and back costs more than they do, so they move to where their neighbours run.
  void dissolve_islands() {
    const auto away = [](const Assignment& each) {
      return each.device != nullptr && !each.device->in_host_memory();
    };
    if (std::none_of(placement_.nodes.begin(), placement_.nodes.end(), away)) return;

    std::vector<std::vector<NodeId>> neighbours(graph_.nodes.size());
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      for (const NodeId input : graph_.nodes[id].inputs) {
        const NodeId source = behind_reshapes(input);
        if (!computes(id) || !computes(source)) continue;
        neighbours[id].push_back(source);
        neighbours[source].push_back(id);
      }
    }
    std::vector<bool> seen(graph_.nodes.size(), false);
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      if (!seen[id] && away(placement_.nodes[id])) dissolve_if_cheap(id, neighbours, seen);
    }
  }

  void dissolve_if_cheap(NodeId start, const std::vector<std::vector<NodeId>>& neighbours,
                         std::vector<bool>& seen) {
    std::vector<NodeId> island{start};
    std::set<std::string> neighbouring_domains;
    seen[start] = true;
    bool cheap = true;
    for (std::size_t i = 0; i < island.size(); ++i) {
      cheap = cheap && !op_info(graph_.nodes[island[i]].op).is_heavy();
      for (const NodeId next : neighbours[island[i]]) {
        if (domain(next) != domain(start)) {
          neighbouring_domains.insert(domain(next));
        } else if (!seen[next]) {
          seen[next] = true;
          island.push_back(next);
        }
      }
    }
    if (!cheap || neighbouring_domains.empty()) return;
    for (const NodeId id : island) {
      // A node that has already failed somewhere may have nowhere else to go.
      const auto refused = refusals_.lower_bound({id, nullptr});
      if (refused != refusals_.end() && refused->first.first == id) return;
    }
    for (const NodeId id : island) {
      placement_.to_decompose.erase(id);
      placement_.to_widen.erase(id);
      placement_.nodes[id] = assign(id, [&](const Device& device) {
        return device.in_host_memory() || neighbouring_domains.contains(device.domain());
      });
    }
  }

  const FlatGraph& flat_;
  const Graph& graph_;
  PlanBackends& backends_;
  const Refusals& refusals_;
  Placement placement_;
};

}  // namespace

Placement place(const FlatGraph& graph, PlanBackends& backends, const Refusals& refusals) {
  return Placer(graph, backends, refusals).run();
}

}  // namespace stepdown::core
