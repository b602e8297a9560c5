// Computing 16-bit floats in float32, for a backend that has only that.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

enum class Widening { kNo, kIfAnInputIs, kYes };

bool computes_in_halves(const Graph& graph, NodeId id);

// Values stay in float32 from one widened node to the next. `choice` is asked about each node that
// computes in halves.
Graph widen(Graph graph, Evaluator evaluator, const std::function<Widening(NodeId)>& choice);

}  // namespace stepdown::core
