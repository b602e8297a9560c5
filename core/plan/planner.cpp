#include "core/plan/planner.hpp"

#include <algorithm>

#include "core/base/reason_codes.hpp"
#include "core/graph/attention.hpp"
#include "core/graph/passes/decompositions.hpp"
#include "core/graph/passes/rewrite.hpp"
#include "core/graph/passes/simplify.hpp"
#include "core/graph/passes/widen.hpp"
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
  Planner(Specialised specialised, const Bindings& bindings, Chain& chain,
          const FailedDevices& failed_devices, ProgramCache& programs, Turn& turn)
      : specialised_(std::move(specialised)),
        graph_(specialised_.graph),
        bindings_(bindings),
        failed_devices_(failed_devices),
        programs_(programs),
        turn_(turn),
        backends_(chain, failed_devices, starts_at_model_inputs() ? &bindings : nullptr, graph_,
                  turn) {}

  // Each round that fails removes a composite or a 16-bit node, adds a refusal, or halves a
  // device's parts, so this ends.
  Planned run() {
    while (true) {
      Placement placement = place_or_blame();
      if (!placement.to_widen.empty() || !placement.to_decompose.empty()) {
        rewrite_for(placement);
      } else if (std::optional<Planned> planned = try_to_compile(std::move(placement))) {
        return std::move(*planned);
      }
    }
  }

 private:
  // Whether the graph's inputs are the model's: it is no later segment, and no training step.
  [[nodiscard]] bool starts_at_model_inputs() const {
    return specialised_.segment.start == 0 && specialised_.residency.bytes == 0;
  }

  // Throws the failure again, with the name that the model gives its node.
  [[noreturn]] void blame(const Failure& failure, const Graph& graph) const {
    if (failure.status() == STEPDOWN_DEVICE_LOST || failure.node() >= graph.nodes.size() ||
        graph.nodes[failure.node()].origins.empty())
      throw failure;
    throw Error(at_node(failure.reason(), bindings_, graph.nodes[failure.node()].origins.front()));
  }

  Placement place_or_blame() try {
    return place(FlatGraph(graph_), specialised_.residency, backends_, refusals_, queries_, turn_);
  } catch (const Failure& failure) {
    blame(failure, graph_);
  }

  // Nothing if a backend has refused, and the nodes must be placed again.
  std::optional<Planned> try_to_compile(Placement placement) {
    std::vector<DeclinedOp> declined = declined_ops_.list_for(graph_, placement);
    Blueprint blueprint(std::move(graph_), std::move(placement), specialised_.residency,
                        part_limits_, turn_);
    note_capacities(blueprint);
    try {
      Plan plan = assemble(blueprint, {}, programs_, turn_);
      return finish(std::move(plan), std::move(blueprint), std::move(declined));
    } catch (const PartsRefused& refused) {
      for (const std::size_t index : refused.parts) {
        const Part& part = blueprint.parts[index];
        if (refused.smaller_parts_may_do) {
          part_limits_[part.device] = (part.subgraph.nodes.size() + 1) / 2;
        } else {
          refuse(part, refused.failure);
        }
      }
      graph_ = std::move(blueprint.graph);
      return std::nullopt;
    } catch (const Failure& failure) {
      blame(failure, blueprint.graph);
    }
  }

  Planned finish(Plan plan, Blueprint blueprint, std::vector<DeclinedOp> declined) {
    turn_.give_back();
    note_fallback_reasons(plan);
    note_declined_types(plan, blueprint.placement);
    plan.segment = specialised_.segment;
    plan.provenance = std::make_shared<const Provenance>(take_provenance(
        blueprint.graph, blueprint.placement, blueprint.parts, std::move(declined)));
    Planned planned{.plan = std::move(plan), .family = {}, .next_resume = backends_.next_resume()};

    // A refusal, and a GPU's share among processes, hold for these shapes alone.
    const bool is_general = !has_refusals_ && failed_devices_.empty() && !backends_.gpu_budget();
    if (!is_general || !specialised_.recorder) return planned;
    Formulas formulas = specialised_.recorder->finish();
    if (formulas.is_empty()) return planned;
    blueprint.graph.observers = {};
    planned.family = std::make_shared<const Family>(
        Family{backends_.devices(), std::move(blueprint), std::move(formulas), std::move(queries_),
               std::move(specialised_.segment), std::move(specialised_.boundary),
               planned.plan.provenance});
    return planned;
  }

  // Gives the nodes the form in which their backends take them: in float32 first, then as parts.
  void rewrite_for(const Placement& placement) {
    if (!placement.to_widen.empty()) {
      const Device* device = placement.nodes[*placement.to_widen.begin()].device;
      std::vector<bool> has_past;
      for (const Node& node : graph_.nodes) has_past.push_back(is_attention_with_past(node));
      graph_ = widen(std::move(graph_), reference::evaluate, [&](NodeId id) {
        if (placement.to_widen.contains(id)) return Widening::kYes;
        if (has_past[id]) return Widening::kNo;  // That would copy the whole cache in each run.
        return placement.nodes[id].device == device ? Widening::kIfAnInputIs : Widening::kNo;
      });
      graph_ = fold_scales(std::move(graph_), reference::evaluate);
    } else {
      declined_ops_.add_decomposed(graph_, placement);
      graph_ = rewrite(std::move(graph_), reference::evaluate, [&](const Site& site) {
        return placement.to_decompose.contains(site.old_id) ? decompose(site.value) : Value();
      });
    }
    refusals_.clear();  // The nodes have new ids.
  }

  void refuse(const Part& part, const Failure& failure) {
    has_refusals_ = true;
    const std::vector<NodeId>& nodes = part.subgraph.nodes;
    const bool one_node = failure.status() == STEPDOWN_UNSUPPORTED &&
                          std::find(nodes.begin(), nodes.end(), failure.node()) != nodes.end();
    for (const NodeId id : nodes) {
      if (!one_node || id == failure.node()) refusals_.insert({{id, part.device}, failure});
    }
  }

  void note_capacities(Blueprint& blueprint) const {
    blueprint.memory_limit = backends_.options().memory_limit;
    for (const auto& [position, offer] : backends_.reached()) {
      const Link& link = offer.link;
      if (!link.info || link.info->memory_bytes == 0) continue;
      blueprint.capacities[link.info->domain] =
          link.share ? link.share->ceiling() : link.info->memory_bytes;
    }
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

  Specialised specialised_;
  Graph& graph_;
  const Bindings& bindings_;
  const FailedDevices& failed_devices_;
  ProgramCache& programs_;
  Turn& turn_;
  PlanBackends backends_;
  DeclinedOps declined_ops_{backends_, turn_};
  SupportQueries queries_;
  Refusals refusals_;
  PartLimits part_limits_;
  bool has_refusals_ = false;  // In any round.
};

}  // namespace

Planned make_plan(Specialised specialised, const Bindings& bindings, Chain& chain,
                  const FailedDevices& failed_devices, ProgramCache& programs, Turn& turn) {
  return Planner(std::move(specialised), bindings, chain, failed_devices, programs, turn).run();
}

}  // namespace stepdown::core
