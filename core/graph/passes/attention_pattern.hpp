// Attention, as exporters spell it.
#pragma once

#include "core/graph/passes/rewrite.hpp"

namespace stepdown::core {

// The op for softmax(scale * queries x keys + mask) x values, if the site is its last product and
// nothing else reads the scores or the weights. Otherwise an empty Value.
Value recognise_attention(const Site& site);

}  // namespace stepdown::core
