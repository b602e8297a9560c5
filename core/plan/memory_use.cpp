#include "core/plan/memory_use.hpp"

#include <set>

namespace stepdown::core {
namespace {

void add_bytes(std::uint64_t& sum, std::uint64_t bytes) { sum = saturated_sum(sum, bytes); }

// A plugin states what it has yet to allocate, which leaves out the weights that other plans hold
// already. Those take room all the same, so the constants' plain size is the least that is counted.
struct DeviceWeights {
  std::uint64_t stated_bytes = 0;
  std::uint64_t plain_bytes = 0;
  std::set<std::uint64_t> counted_constants;

  void add_constants(const Graph& graph, const Subgraph& subgraph) {
    for (const NodeId node : subgraph.nodes) {
      for (const NodeId input : graph.nodes[node].inputs) {
        const ConstantPtr& constant = graph.nodes[input].constant;
        if (constant && counted_constants.insert(constant->id()).second)
          add_bytes(plain_bytes, constant->type().bytes());
      }
    }
  }
};

}  // namespace

std::map<std::string, MemoryUse> memory_use(const Plan& plan, const Graph& graph,
                                            const std::vector<Part>& parts,
                                            const Residency& residency) {
  std::map<std::string, MemoryUse> uses;
  const auto use_of = [&](const Device* device) -> MemoryUse& {
    return uses[device != nullptr ? device->info().domain : STEPDOWN_HOST_DOMAIN];
  };

  const std::vector<Arena>& arenas = plan.schedule.arenas;
  for (std::size_t i = 0; i < arenas.size(); ++i) {
    MemoryUse& use = use_of(arenas[i].device);
    add_bytes(use.per_run, arenas[i].bytes);
    // A trainer's state is held twice: as it is, and as the step leaves it.
    if (i == plan.schedule.home) add_bytes(use.per_run, 2 * residency.bytes);
  }
  for (const TensorType& output : plan.outputs) add_bytes(use_of(nullptr).per_run, output.bytes());

  std::map<const Device*, DeviceWeights> by_device;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    DeviceWeights& weights = by_device[parts[i].device];
    add_bytes(weights.stated_bytes, plan.programs[i].cost().weight_bytes);
    weights.add_constants(graph, parts[i].subgraph);
  }
  for (const auto& [device, weights] : by_device)
    add_bytes(use_of(device).weights, std::max(weights.stated_bytes, weights.plain_bytes));
  return uses;
}

}  // namespace stepdown::core
