// What reports, traces and errors tell of a plan's nodes. The plans of a family share it.
#pragma once

#include "core/plan/declined_ops.hpp"
#include "core/plan/partition.hpp"

namespace stepdown::core {

struct PlacedNode {
  std::vector<Origin> origins;
  Assignment assignment;
  Op op;
  bool is_heavy;
};

// The nodes on either side of a copy.
struct CopyEnds {
  NodeId writer;                 // A leaf for an input.
  std::optional<NodeId> reader;  // The first on the other side. None for an output.
};

struct Provenance {
  std::vector<PlacedNode> nodes;           // By NodeId.
  std::vector<std::vector<NodeId>> parts;  // The nodes of each.
  // By a CopyStep's value, and the domain of the device that it enters or leaves.
  std::map<std::pair<NodeId, std::string>, CopyEnds> copies;
  std::vector<DeclinedOp> declined_ops;
};

// It takes the origins out of the graph and the reasons out of the placement, which have no more
// use for them.
Provenance take_provenance(Graph& graph, Placement& placement, const std::vector<Part>& parts,
                           std::vector<DeclinedOp> declined_ops);

}  // namespace stepdown::core
