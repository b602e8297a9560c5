#include "core/plan/plan.hpp"

#include <algorithm>

namespace stepdown::core {

bool Plan::has_lost_device() const {
  return std::ranges::any_of(programs, [](const auto& each) { return each->device->is_lost(); });
}

bool Plan::uses(const std::string& id) const {
  return std::ranges::any_of(programs, [&](const auto& each) { return each->device->id() == id; });
}

const PlacedNode* Plan::node_named(std::uint64_t id, std::size_t part) const {
  if (part < programs.size()) {
    const std::vector<NodeId>& as_compiled = programs[part]->nodes;
    const auto found = std::ranges::lower_bound(as_compiled, id);
    if (found != as_compiled.end() && *found == id)
      id = provenance->parts[part][found - as_compiled.begin()];
  }
  const std::vector<PlacedNode>& nodes = provenance->nodes;
  return id < nodes.size() && !nodes[id].origins.empty() ? &nodes[id] : nullptr;
}

}  // namespace stepdown::core
