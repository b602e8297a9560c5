// Recognising attention and the rotary embedding, however an exporter spelled them.
#pragma once

#include "core/graph/folding.hpp"

namespace stepdown::core {

// For a graph that has been simplified. Training does without it: the gradients read the parts.
Graph recognise_transformers(Graph graph, Evaluator evaluator);

}  // namespace stepdown::core
