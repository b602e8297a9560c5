// Cutting a placed graph into subgraphs.
#pragma once

#include "core/plan/placement.hpp"

namespace stepdown::core {

struct Part {
  const Device* device;
  Subgraph subgraph;  // Its three lists are ascending.
};

// The most nodes that a part may have, on the devices that have had too little room for more.
using PartLimits = std::map<const Device*, std::size_t>;

// In an order in which they can run. A part grows for as long as its device has work that is ready,
// with two exceptions. The work on a decoder's cache is kept apart, since only that changes in size
// from token to token. And a part that would take long to compile or prepare is cut, since nothing
// can interrupt a plugin meanwhile. None of this depends on a size that varies.
std::vector<Part> partition(const Graph& graph, const Placement& placement,
                            const PartLimits& limits);

// The node whose buffer holds a value: itself, unless it is a view.
NodeId buffer_owner(const Graph& graph, const Placement& placement, NodeId id);

}  // namespace stepdown::core
