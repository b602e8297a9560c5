// The rotary embedding, as the models of Hugging Face's transformers spell it.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// The op for x * cos + concat(-second half of x, first half) * sin, or an empty Value.
Value recognise_rotary(Value root);

}  // namespace stepdown::core
