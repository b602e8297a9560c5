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

  bool operator==(const Support&) const = default;

  Form form = kAsItIs;
  Reason reason{};  // Why it is declined.
};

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
