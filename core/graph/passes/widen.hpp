// Computing 16-bit floats in float32: for a backend that has only that, and where they overflow.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

enum class Widening { kNo, kIfAnInputIs, kYes };

bool computes_in_halves(const Graph& graph, NodeId id);

// Values stay in float32 from one widened node to the next. `choice` is asked about each node that
// computes in halves.
Graph widen(Graph graph, Evaluator evaluator, const std::function<Widening(NodeId)>& choice);

// Widens each sum of squares, powers or exponentials, and the arithmetic that follows from it.
// Exporters spell norms that way, and the square of 256 is already too large for float16.
Graph widen_statistics(Graph graph, Evaluator evaluator);

}  // namespace stepdown::core
