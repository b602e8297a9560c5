// The ops that a plan's devices declined, counted, so that a plugin's author knows what to write
// next. These are the ops of ops.h, and not ONNX's.
#pragma once

#include <unordered_map>

#include "core/plan/placement.hpp"

namespace stepdown::core {

struct DeclinedOp {
  std::string backend;
  Op op;
  Op part_of = kLeaf;              // The composite that it is a part of, if any.
  bool is_taken_in_parts = false;  // The device has all of the composite's parts, or a heavy one.
  Reason reason{};                 // These two are the first node's.
  std::optional<Origin> origin{};
  std::size_t count = 1;
};

// Adds it to the entry that is for the same op and cause, or else as a new one.
void merge_declined(std::vector<DeclinedOp>& all, const DeclinedOp& more);

// Follows one graph through the rounds of its planning. It asks the devices again, since
// placement's own reasons may hide theirs.
class DeclinedOps {
 public:
  // Borrows both.
  DeclinedOps(const PlanBackends& backends, Turn& turn) : backends_(backends), turn_(turn) {}

  // Before the placement's composites are taken apart.
  void add_decomposed(const Graph& graph, const Placement& placement);
  // Those composites, and what is declined in this placement.
  std::vector<DeclinedOp> list_for(const Graph& graph, const Placement& placement);

 private:
  // What a device says of a node, and of its parts if it declines a composite.
  struct Answers {
    Support whole;
    std::vector<DeclinedOp> parts{};
  };

  const Answers& answers_for(const Device& device, const FlatGraph& flat, NodeId id);
  [[nodiscard]] const Device* open_device(const std::string& id) const;
  [[nodiscard]] DeclinedOp at(const Node& node, DeclinedOp declined) const;

  const PlanBackends& backends_;
  Turn& turn_;
  std::unordered_map<std::uint64_t, Answers> answers_;  // By query_key.
  // For the origins and the op of a part, the composite that was taken apart.
  std::map<std::pair<std::vector<Origin>, Op>, Op> composites_;
  std::vector<DeclinedOp> decomposed_;
};

}  // namespace stepdown::core
