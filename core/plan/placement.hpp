// Which backend gets each node.
#pragma once

#include "core/plan/plan_backends.hpp"
#include "core/plan/support.hpp"

namespace stepdown::core {

struct Assignment {
  // Null for a leaf, and for a Reshape that is only another view of its input's buffer.
  const Device* device = nullptr;
  std::vector<Decline> declined{};  // By usable backends.
};

struct Placement {
  std::vector<Assignment> nodes;  // By NodeId.
  // Composites that a backend would take in parts. If there are any, place again without them.
  std::set<NodeId> to_decompose;
  std::set<NodeId> to_widen;  // Likewise, nodes of 16-bit floats that it would take in float32.
};

// What a backend said of a node when it came to compile it.
using Refusals = std::map<std::pair<NodeId, const Device*>, Failure>;

// Gives each node to the first backend that takes it, except that an island of cheap nodes stays
// with its neighbours. Throws Failure for a node that can't be placed.
Placement place(const FlatGraph& graph, PlanBackends& backends, const Refusals& refusals,
                SupportQueries& queries, Turn& turn);

}  // namespace stepdown::core
