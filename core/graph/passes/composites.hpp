// Finding composite ops in the parts that exporters write.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// The composite that computes the same as `root`, or an empty Value.
Value recognise_composite(Value root);

}  // namespace stepdown::core
