#include "core/plan/plan.hpp"

#include <algorithm>
#include <cstring>

#include "core/base/errors.hpp"
#include "core/base/reason_codes.hpp"
#include "core/graph/passes/composites.hpp"
#include "core/graph/passes/rewrite.hpp"
#include "core/graph/passes/widen.hpp"
#include "core/os/machine.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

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
      if (std::optional<Plan> plan = attempt()) return std::move(*plan);
    }
  }

 private:
  std::optional<Plan> attempt() {
    const FlatGraph flat(graph_);
    Placement placement = place(flat, backends_, refusals_);
    if (!placement.to_widen.empty()) {
      const Device* device = placement.nodes[*placement.to_widen.begin()].device;
      graph_ = widen(std::move(graph_), reference::evaluate, [&](NodeId id) {
        if (placement.to_widen.contains(id)) return Widening::kYes;
        return placement.nodes[id].device == device ? Widening::kIfAnInputIs : Widening::kNo;
      });
      refusals_.clear();
      return std::nullopt;
    }
    if (!placement.to_decompose.empty()) {
      graph_ = rewrite(std::move(graph_), reference::evaluate, [&](const Site& site) {
        return placement.to_decompose.contains(site.old_id) ? decompose(site.value) : Value();
      });
      refusals_.clear();  // The nodes have new ids.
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

  // What a plan holds in one physical memory: a worker's host memory is the host's too.
  struct Use {
    std::map<const Device*, std::uint64_t> stated;  // Leaves out the weights that other plans hold.
    std::map<const Device*, std::map<std::uint64_t, std::uint64_t>> constants;
    std::uint64_t per_run = 0;

    [[nodiscard]] std::uint64_t weights() const {
      std::uint64_t all = 0;
      for (const auto& [device, sizes] : constants) {
        std::uint64_t plain = 0;
        for (const auto& [id, bytes] : sizes) plain = saturated_sum(plain, bytes);
        all = saturated_sum(all, std::max(plain, stated.at(device)));
      }
      return all;
    }
  };

  [[nodiscard]] std::map<std::string, Use> memory_use(const Plan& plan,
                                                      const std::vector<Part>& parts) const {
    std::map<std::string, Use> uses;
    const auto add = [](std::uint64_t& sum, std::uint64_t bytes) {
      sum = saturated_sum(sum, bytes);
    };
    for (const Arena& arena : plan.schedule.arenas) {
      add(uses[arena.device != nullptr ? arena.device->info().domain : STEPDOWN_HOST_DOMAIN]
              .per_run,
          saturated_sum(arena.bytes, &arena == &plan.schedule.arenas[plan.schedule.home]
                                         ? 2 * residency_.bytes
                                         : 0));
    }
    for (const TensorType& output : plan.outputs)
      add(uses[STEPDOWN_HOST_DOMAIN].per_run, output.bytes());
    for (std::size_t i = 0; i < parts.size(); ++i) {
      Use& use = uses[parts[i].device->info().domain];
      add(use.stated[parts[i].device], plan.programs[i].cost().weight_bytes);
      auto& sizes = use.constants[parts[i].device];
      for (const NodeId id : parts[i].subgraph.nodes) {
        for (const NodeId input : graph_.nodes[id].inputs) {
          if (const ConstantPtr& constant = graph_.nodes[input].constant)
            sizes[constant->id()] = constant->type().bytes();
        }
      }
    }
    return uses;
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
    const std::map<std::string, Use> uses = memory_use(plan, parts);
    for (const auto& [domain, use] : uses) {
      const std::uint64_t available = available_in(domain);
      const std::uint64_t needed = saturated_sum(use.weights(), use.per_run);
      if (needed <= available) {
        if (use.per_run != 0)
          plan.max_runs = std::min(plan.max_runs, (available - use.weights()) / use.per_run);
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
      if (offer.declines) plan.fallback_reasons.push_back({offer.link.id, offer.reason});
      std::set<std::string> codes;
      for (const auto& [key, failure] : refusals_) {
        if (key.second != offer.device || !codes.insert(failure.reason().code).second) continue;
        plan.fallback_reasons.push_back({offer.link.id, failure.reason()});
        plan.provisional |= failure.status() != STEPDOWN_UNSUPPORTED &&
                            policy_for(failure.reason().code).retry != Retry::kNotForTheseShapes;
      }
    }
    plan.provisional |= !failed_devices_.empty();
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
