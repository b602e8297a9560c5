// Cutting a placed graph into subgraphs.
#pragma once

#include "core/plan/placement.hpp"

namespace stepdown::core {

struct Part {
  const Device* device;
  Subgraph subgraph;
};

// In an order in which they can run. A part grows for as long as its device has work that is ready.
std::vector<Part> partition(const Graph& graph, const Placement& placement);

// The node whose buffer holds a value: itself, unless it is a view.
NodeId buffer_owner(const Graph& graph, const Placement& placement, NodeId id);

}  // namespace stepdown::core
