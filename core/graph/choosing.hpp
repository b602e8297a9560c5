// The ops that choose elements: how to emit each, its type, and its parts.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// Their callers check the operands, in the user's terms.
Value gather_elements(Value x, Value indices, std::size_t axis);
// `combine` is a binary op, or 0 to replace.
Value scatter_elements(Value x, Value indices, Value updates, std::size_t axis, Op combine);
Value top_indices(Value x, std::size_t axis, std::int64_t count, bool largest);
Value suppress_boxes(Value boxes, Value scores, Value max_overlap, Value min_score,
                     std::int64_t max_boxes);

// For the table of ops.
TensorType gathered_elements_type(const Signature& in);
TensorType scattered_elements_type(const Signature& in);
Value decompose_gather_elements(Value value);

}  // namespace stepdown::core
