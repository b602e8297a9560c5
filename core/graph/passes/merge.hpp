// Common subexpression elimination.
#pragma once

#include "core/graph/graph.hpp"

namespace stepdown::core {

// Keeps one of each set of cheap nodes that do the same to the same operands, for every shape of
// the graph's family. It has the origins of them all.
Graph merge_equal_nodes(Graph graph);

}  // namespace stepdown::core
