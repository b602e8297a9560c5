#include "core/plan/memory_use.hpp"

#include <set>

namespace stepdown::core {
namespace {

void add_bytes(std::uint64_t& sum, std::uint64_t bytes) { sum = saturated_sum(sum, bytes); }

}  // namespace

PlainWeights::PlainWeights(const Graph& graph, const std::vector<Part>& parts) {
  std::set<std::pair<const Device*, std::uint64_t>> counted;
  for (const Part& part : parts) {
    std::uint64_t& fixed_bytes = fixed_[part.device];
    for (const NodeId node : part.subgraph.nodes) {
      for (const NodeId id : graph.nodes[node].inputs) {
        const Node& input = graph.nodes[id];
        if (!input.constant || !counted.emplace(part.device, input.constant->id()).second) continue;
        if (input.varies()) {
          varying_.emplace_back(part.device, id);
        } else {
          add_bytes(fixed_bytes, input.type.bytes());
        }
      }
    }
  }
}

DeviceBytes PlainWeights::bytes(const Graph& graph, const SymbolValues& values) const {
  DeviceBytes all = fixed_;
  for (const auto& [device, id] : varying_) add_bytes(all[device], values.bytes(graph.nodes[id]));
  return all;
}

std::map<std::string, MemoryUse> memory_use(const Plan& plan, const DeviceBytes& plain_weights,
                                            const DeviceBytes& stated_weights,
                                            const Residency& residency) {
  std::map<std::string, MemoryUse> uses;
  const auto use_of = [&](const Device* device) -> MemoryUse& {
    return uses[device != nullptr ? device->info().domain : STEPDOWN_HOST_DOMAIN];
  };

  const std::vector<Arena>& arenas = plan.schedule.arenas;
  for (std::size_t i = 0; i < arenas.size(); ++i) {
    MemoryUse& use = use_of(arenas[i].device);
    add_bytes(use.per_run, arenas[i].bytes);
    add_bytes(use.per_run, arenas[i].cache_bytes);
    // A trainer's state is held twice: as it is, and as the step leaves it.
    if (i == plan.schedule.home) add_bytes(use.per_run, 2 * residency.bytes);
  }
  for (const TensorType& output : plan.outputs) add_bytes(use_of(nullptr).per_run, output.bytes());

  for (const auto& [device, plain] : plain_weights) {
    const std::uint64_t stated = stated_weights.contains(device) ? stated_weights.at(device) : 0;
    add_bytes(use_of(device).weights, std::max(stated, plain));
  }
  return uses;
}

}  // namespace stepdown::core
