// Asking a device whether it takes a node, and asking again when the node's sizes have changed.
#pragma once

#include <unordered_set>

#include "core/graph/symbols.hpp"
#include "core/plan/turn.hpp"
#include "core/plugin/device.hpp"

namespace stepdown::core {

struct Support {
  // A device that declines a node as it is may take it in float32, or as its parts. For the parts,
  // it is enough that it takes a heavy one: the others can run elsewhere.
  enum Form { kAsItIs, kWidened, kDecomposed, kDeclined };

  // A reason may name a size, so it counts only where the node is lost to the device.
  bool operator==(const Support& other) const {
    return form == other.form && (form != kDeclined || reason == other.reason);
  }

  Form form = kAsItIs;
  Reason reason{};  // Why it is declined, or decomposed.
};

Support support_of(const Device& device, const FlatGraph& flat, NodeId id, Turn& turn);

// A Reshape moves no data, so it never decides where anything runs.
inline bool computes(const Node& node) {
  return node.op != kLeaf && node.op != STEPDOWN_OP_RESHAPE;
}

inline NodeId behind_reshapes(const Graph& graph, NodeId id) {
  while (graph.nodes[id].op == STEPDOWN_OP_RESHAPE) id = graph.nodes[id].inputs[0];
  return id;
}

// A hash of all that a plugin sees of the node. Weights differ only in contents that it doesn't.
std::uint64_t query_key(const Device& device, const Graph& graph, const Node& node);

// The parts of one composite as a graph of their own, and a device's answer for each.
struct OfferedParts {
  Graph graph;
  std::vector<Support> answers;  // By NodeId. One that doesn't compute counts as taken.

  [[nodiscard]] bool is_declined(NodeId id) const { return answers[id].form == Support::kDeclined; }
};

OfferedParts offer_parts(const Device& device, const Graph& graph, NodeId composite,
                         const SymbolValues& values, Turn& turn);

// Remembers each distinct query about a node that varies, with its answer.
class SupportQueries {
 public:
  Support ask(const Device& device, const FlatGraph& flat, NodeId id, Turn& turn);

  // Whether all would be answered as they were.
  [[nodiscard]] bool have_same_answers(const SymbolValues& values, Turn& turn) const;

 private:
  struct Query {
    const Device* device;
    std::vector<Node> nodes;  // A leaf for each operand, and then the node.
    Support answer;
  };

  std::vector<Query> asked_;
  std::unordered_set<std::uint64_t> keys_;
};

}  // namespace stepdown::core
