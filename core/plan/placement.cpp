#include "core/plan/placement.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace stepdown::core {
namespace {

class Placer {
 public:
  Placer(const FlatGraph& flat, PlanBackends& backends, const Refusals& refusals,
         SupportQueries& queries, Turn& turn)
      : flat_(flat),
        graph_(flat.graph()),
        backends_(backends),
        refusals_(refusals),
        queries_(queries),
        turn_(turn),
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

  // If the device takes the node in another form, the node is marked for that rewrite.
  std::optional<Reason> refusal_in_any_form(const Device& device, NodeId id) {
    Support answer = queries_.ask(device, flat_, id, turn_);
    if (answer.form == Support::kDeclined) return std::move(answer.reason);
    if (answer.form == Support::kWidened) placement_.to_widen.insert(id);
    if (answer.form == Support::kDecomposed) placement_.to_decompose.insert(id);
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
      // Version 0.1 performed it on the host, so `strict` doesn't hold it to a backend.
      const bool is_exempt = graph_.nodes[id].op == STEPDOWN_OP_SUPPRESS_BOXES;
      if (backends_.options().strict && !is_exempt)
        fail_strict(id, device.id(), std::move(*reason));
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
    if (refusals_.contains({id, device})) return;
    if (queries_.ask(*device, flat_, id, turn_).form != Support::kAsItIs) return;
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
  SupportQueries& queries_;
  Turn& turn_;
  Placement placement_;
};

}  // namespace

Placement place(const FlatGraph& graph, PlanBackends& backends, const Refusals& refusals,
                SupportQueries& queries, Turn& turn) {
  return Placer(graph, backends, refusals, queries, turn).run();
}

}  // namespace stepdown::core
