// Rewriting a graph in one pass from inputs to outputs.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

struct Site {
  Value value;  // Its inputs have been rewritten already.
  NodeId old_id;
  const std::vector<std::size_t>& uses;  // By Value::id.

  [[nodiscard]] bool used_once(Value other) const { return uses[other.id()] == 1; }
};

// Returns a newly built value of the same type to stand for the site's, or an empty Value.
using Rule = std::function<Value(const Site&)>;

// The nodes of a replacement inherit the origins of every node that it stands for.
Graph rewrite(Graph graph, Evaluator evaluator, const Rule& rule);

}  // namespace stepdown::core
