#include "core/plan/plan.hpp"

#include <algorithm>
#include <cstring>

#include "core/graph/composites.hpp"
#include "core/graph/errors.hpp"
#include "core/graph/rewrite.hpp"
#include "core/os/machine.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

class Planner {
 public:
  Planner(Graph graph, Chain& chain) : graph_(std::move(graph)), chain_(chain) {}

  [[nodiscard]] const Graph& graph() const { return graph_; }

  // Each round that fails removes a composite or adds a refusal, so this ends.
  Plan run() {
    while (true) {
      if (std::optional<Plan> plan = attempt()) return std::move(*plan);
    }
  }

 private:
  std::optional<Plan> attempt() {
    const FlatGraph flat(graph_);
    Placement placement = place(flat, chain_, refusals_);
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
      plan.devices.push_back(part.device);
      const auto compile = [&] {
        plan.programs.push_back(part.device->compile(flat, part.subgraph));
      };
      if (!accepts(part, compile)) return std::nullopt;
    }
    for (const NodeId id : graph_.outputs) plan.outputs.push_back(graph_.nodes[id].type);
    plan.schedule = schedule(graph_, placement, parts, plan.programs);
    if (!within_budget(plan, parts)) return std::nullopt;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const auto prepare = [&] { plan.programs[i].prepare(graph_, parts[i].subgraph); };
      if (!accepts(parts[i], prepare)) return std::nullopt;
    }

    plan.step_downs = step_downs(placement);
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
      if (failure.status() == STEPDOWN_BAD_INPUT) throw;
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

  // Asked before anything is allocated: the system may promise memory that it doesn't have, and
  // kill the host when that is touched.
  bool within_budget(const Plan& plan, const std::vector<Part>& parts) {
    for (const Arena& arena : plan.schedule.arenas) {
      const bool host = arena.device == nullptr;
      const auto lives_here = [&](const Part& part) {
        return part.device->info().domain ==
               (host ? STEPDOWN_HOST_DOMAIN : arena.device->info().domain);
      };
      std::uint64_t needed = arena.bytes;
      const auto add = [&](std::uint64_t bytes) { needed += std::min(bytes, UINT64_MAX - needed); };
      for (std::size_t i = 0; i < parts.size(); ++i) {
        if (lives_here(parts[i])) add(plan.programs[i].cost().weight_bytes);
      }
      for (const TensorType& output : plan.outputs) add(host ? output.bytes() : 0);
      const std::uint64_t available =
          host ? os::usable_memory() : arena.device->info().memory_bytes;
      if (needed <= available || available == 0) continue;

      const Reason reason = over_budget("Running the model on these shapes", needed, available);
      if (host) throw Error(reason);
      for (const Part& part : parts) {
        if (lives_here(part)) refuse(part, {STEPDOWN_OUT_OF_MEMORY, reason});
      }
      return false;
    }
    return true;
  }

  [[nodiscard]] std::vector<StepDown> step_downs(const Placement& placement) const {
    std::vector<StepDown> all;
    for (const auto& refusal : refusals_) {
      const Device* to = placement.nodes[refusal.first.first].device;
      if (to == nullptr) continue;
      StepDown step{refusal.first.second->id(), to->id(), refusal.second.reason()};
      const auto same = [&](const StepDown& other) {
        return other.from == step.from && other.reason.code == step.reason.code;
      };
      if (std::none_of(all.begin(), all.end(), same)) all.push_back(std::move(step));
    }
    return all;
  }

  Graph graph_;
  Chain& chain_;
  Refusals refusals_;
};

}  // namespace

bool Plan::fits(std::span<const Feed> feeds) const {
  const auto same_type = [](const TensorType& type, const Feed& feed) { return type == feed.type; };
  const auto same_values = [&](const Decider& decider) {
    const std::byte* data = feeds[decider.input].data;
    return data != nullptr &&
           std::memcmp(data, decider.values.data(), decider.values.type().bytes()) == 0;
  };
  return std::equal(inputs.begin(), inputs.end(), feeds.begin(), feeds.end(), same_type) &&
         std::all_of(deciders.begin(), deciders.end(), same_values);
}

Plan make_plan(const onnx::Model& model, std::span<const Feed> feeds, Chain& chain) {
  Specialised specialised = specialise(model, feeds);
  Planner planner(std::move(specialised.graph), chain);
  try {
    Plan plan = planner.run();
    for (const Feed& feed : feeds) plan.inputs.push_back(feed.type);
    plan.deciders = std::move(specialised.deciders);
    return plan;
  } catch (const Failure& failure) {
    const auto& nodes = planner.graph().nodes;
    if (failure.node() >= nodes.size() || nodes[failure.node()].origins.empty()) throw;
    throw Error(at_node(failure.reason(), model, nodes[failure.node()].origins.front(), feeds));
  }
}

}  // namespace stepdown::core
