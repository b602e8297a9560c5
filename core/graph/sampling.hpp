// The ops that read between pixels: how to emit each, its type, and its parts.
#pragma once

#include "core/graph/builder.hpp"

namespace stepdown::core {

// Their callers check the operands, in the user's terms.
Value resample(Value x, Value pixels, Value weights, std::size_t axis);
// `outside` is a STEPDOWN_OUTSIDE_ value.
Value sample_at(Value x, const std::vector<Value>& coordinates, std::int64_t taps,
                std::int64_t outside);

struct Bins {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t samples;  // Along each axis of a bin, or 0 to fit the box.
  bool takes_largest;
};
Value roi_align(Value x, Value boxes, Value images, const Bins& bins);

// For the table of ops.
TensorType resampled_type(const Signature& in);
TensorType sampled_type(const Signature& in);
Value decompose_resample(Value value);

}  // namespace stepdown::core
