#include "core/plan/plan.hpp"

#include <algorithm>
#include <cstring>

#include "core/base/errors.hpp"
#include "core/base/reason_codes.hpp"
#include "core/graph/passes/composites.hpp"
#include "core/graph/passes/rewrite.hpp"
#include "core/graph/passes/simplify.hpp"
#include "core/graph/passes/widen.hpp"
#include "core/os/machine.hpp"
#include "core/plan/memory_use.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

// Whether a backend that failed to compile might succeed later, on the same shapes.
bool is_transient(const Failure& failure) {
  return failure.status() != STEPDOWN_UNSUPPORTED &&
         policy_for(failure.reason().code).retry != Retry::kNotForTheseShapes;
}

class Planner {
 public:
  Planner(Graph graph, const Residency& residency, const Bindings* whole, Chain& chain,
          const FailedDevices& failed_devices)
      : graph_(std::move(graph)),
        residency_(residency),
        failed_devices_(failed_devices),
        backends_(chain, failed_devices, whole, graph_) {}

  [[nodiscard]] const Graph& graph() const { return graph_; }

  // Each round that fails removes a composite or a 16-bit node, or adds a refusal, so this ends.
  Plan run() {
    while (true) {
      if (std::optional<Plan> plan = try_to_plan()) return std::move(*plan);
    }
  }

 private:
  // Nothing if the graph or the refusals have changed, and the nodes must be placed again.
  std::optional<Plan> try_to_plan() {
    const FlatGraph flat(graph_);
    Placement placement = place(flat, backends_, refusals_);
    if (!placement.to_widen.empty() || !placement.to_decompose.empty()) {
      rewrite_for(placement);
      return std::nullopt;
    }

    Plan plan;
    const std::vector<Part> parts = partition(graph_, placement);
    for (const Part& part : parts) {
      plan.devices.push_back(part.device->shared_from_this());
      const auto compile = [&] {
        plan.programs.push_back(part.device->compile(flat, part.subgraph));
      };
      if (!accepts(part, compile)) return std::nullopt;
    }
    for (const NodeId id : graph_.outputs) plan.outputs.push_back(graph_.nodes[id].type);
    // Those that stay on the device come last, and aren't the caller's.
    plan.outputs.resize(plan.outputs.size() - residency_.outputs.size());
    plan.schedule = schedule(graph_, placement, parts, plan.programs, residency_);
    if (!within_budget(plan, parts)) return std::nullopt;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const auto prepare = [&] { plan.programs[i].prepare(graph_, parts[i].subgraph); };
      if (!accepts(parts[i], prepare)) return std::nullopt;
    }

    note_fallback_reasons(plan);
    note_declined_types(plan, placement);
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      plan.nodes.push_back({std::move(graph_.nodes[id].origins), std::move(placement.nodes[id])});
    }
    return plan;
  }

  // Gives the nodes the form in which their backends take them: in float32 first, then as parts.
  void rewrite_for(const Placement& placement) {
    if (!placement.to_widen.empty()) {
      const Device* device = placement.nodes[*placement.to_widen.begin()].device;
      graph_ = widen(std::move(graph_), reference::evaluate, [&](NodeId id) {
        if (placement.to_widen.contains(id)) return Widening::kYes;
        return placement.nodes[id].device == device ? Widening::kIfAnInputIs : Widening::kNo;
      });
      graph_ = fold_scales(std::move(graph_), reference::evaluate);
    } else {
      graph_ = rewrite(std::move(graph_), reference::evaluate, [&](const Site& site) {
        return placement.to_decompose.contains(site.old_id) ? decompose(site.value) : Value();
      });
    }
    refusals_.clear();  // The nodes have new ids.
  }

  // False if the part's device fails at `action`, which then counts as a refusal of its nodes.
  template <class Action>
  bool accepts(const Part& part, const Action& action) {
    try {
      action();
      return true;
    } catch (const Failure& failure) {
      if (failure.status() == STEPDOWN_BAD_INPUT || failure.status() == STEPDOWN_DEVICE_LOST) throw;
      refuse(part, failure);
      return false;
    }
  }

  void refuse(const Part& part, const Failure& failure) {
    const std::vector<NodeId>& nodes = part.subgraph.nodes;
    const bool one_node = failure.status() == STEPDOWN_UNSUPPORTED &&
                          std::find(nodes.begin(), nodes.end(), failure.node()) != nodes.end();
    for (const NodeId id : nodes) {
      if (!one_node || id == failure.node()) refusals_.insert({{id, part.device}, failure});
    }
  }

  [[nodiscard]] std::uint64_t available_in(const std::string& domain) const {
    std::uint64_t bytes = domain == STEPDOWN_HOST_DOMAIN ? os::usable_memory() : UINT64_MAX;
    for (const auto& [position, offer] : backends_.reached()) {
      const Link& link = offer.link;
      if (!link.info || link.info->domain != domain || link.info->memory_bytes == 0) continue;
      bytes = link.share ? link.share->ceiling() : link.info->memory_bytes;
    }
    return std::min(bytes, backends_.options().memory_limit.value_or(bytes));
  }

  bool within_budget(Plan& plan, const std::vector<Part>& parts) {
    for (const auto& [domain, use] : memory_use(plan, graph_, parts, residency_)) {
      const std::uint64_t available = available_in(domain);
      const std::uint64_t needed = saturated_sum(use.weights, use.per_run);
      if (needed <= available) {
        const auto room = static_cast<double>(std::max<std::uint64_t>(available - use.weights, 1));
        plan.memory_share = std::max(plan.memory_share, static_cast<double>(use.per_run) / room);
        continue;
      }
      Reason reason = over_budget("Running the model on these shapes", needed, available);
      if (available == backends_.options().memory_limit) {
        reason.found += ", as `memory_limit` says";
        reason.remedy += " Or raise `memory_limit`.";
      }
      if (domain == STEPDOWN_HOST_DOMAIN) throw Error(reason);
      for (const Part& part : parts) {
        if (part.device->info().domain == domain) refuse(part, {STEPDOWN_OUT_OF_MEMORY, reason});
      }
      return false;
    }
    return true;
  }

  void note_fallback_reasons(Plan& plan) const {
    plan.gpu_budget = backends_.gpu_budget();
    for (const auto& [position, offer] : backends_.reached()) {
      if (offer.is_left_out) plan.fallback_reasons.push_back({offer.link.id, offer.reason});
      std::set<std::string> codes;
      for (const auto& [node_and_device, failure] : refusals_) {
        // One reason of each kind is enough, however many nodes met it.
        if (node_and_device.second != offer.device) continue;
        if (!codes.insert(failure.reason().code).second) continue;
        plan.fallback_reasons.push_back({offer.link.id, failure.reason()});
        if (is_transient(failure)) plan.has_transient_fallback = true;
      }
    }
    if (!failed_devices_.empty()) plan.has_transient_fallback = true;
  }

  // The user hears of a type that is off only when it costs a model its backend.
  void note_declined_types(Plan& plan, const Placement& placement) const {
    for (const auto& [position, offer] : backends_.reached()) {
      if (offer.device == nullptr) continue;
      for (const auto& [type, reason] : offer.device->declined_types()) {
        const Decline decline{offer.link.id, reason};
        const auto met_it = [&](const Assignment& node) {
          return std::ranges::count(node.declined, decline) > 0;
        };
        if (std::ranges::any_of(placement.nodes, met_it)) plan.fallback_reasons.push_back(decline);
      }
    }
  }

  Graph graph_;
  const Residency& residency_;
  const FailedDevices& failed_devices_;
  PlanBackends backends_;
  Refusals refusals_;
};

}  // namespace

bool Plan::has_lost_device() const {
  return std::any_of(devices.begin(), devices.end(),
                     [](const auto& device) { return device->is_lost(); });
}

bool Plan::uses(const std::string& id) const {
  return std::any_of(devices.begin(), devices.end(),
                     [&](const auto& device) { return device->id() == id; });
}

Plan make_plan(Specialised specialised, const Bindings& bindings, Chain& chain,
               const FailedDevices& failed_devices) {
  const bool is_plain_start = specialised.segment.start == 0 && specialised.residency.bytes == 0;
  Planner planner(std::move(specialised.graph), specialised.residency,
                  is_plain_start ? &bindings : nullptr, chain, failed_devices);
  try {
    Plan plan = planner.run();
    plan.segment = std::move(specialised.segment);
    return plan;
  } catch (const Failure& failure) {
    const auto& nodes = planner.graph().nodes;
    if (failure.status() == STEPDOWN_DEVICE_LOST || failure.node() >= nodes.size() ||
        nodes[failure.node()].origins.empty())
      throw;
    throw Error(at_node(failure.reason(), bindings, nodes[failure.node()].origins.front()));
  }
}

}  // namespace stepdown::core
