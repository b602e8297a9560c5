// Which backend gets each node.
#pragma once

#include "core/plan/plan_backends.hpp"
#include "core/plan/specialise.hpp"
#include "core/plan/weighing.hpp"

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
  Weighing weighing;          // What was chosen by sizes, which may not suit others.
};

// What a backend said of a node when it came to compile it.
using Refusals = std::map<std::pair<NodeId, const Device*>, Failure>;

// Gives each node to the first backend that takes it. Unless `strict` is on, an island of cheap
// nodes then joins its neighbours, and work that doesn't pay for its copies goes to a CPU backend.
// Throws Failure for a node that can't be placed.
Placement place(const FlatGraph& graph, const Residency& residency, PlanBackends& backends,
                const Refusals& refusals, SupportQueries& queries, Turn& turn);

}  // namespace stepdown::core
