// The ops on matrices that are quantised in blocks: how to emit each, its type, and its parts.
#pragma once

#include "common/blocks.hpp"
#include "core/graph/builder.hpp"

namespace stepdown::core {

using plugin::BlockFormat;

// As stepdown/ops.h has it.
struct BlockMatrix {
  Value packed;
  Value scales;
  Value zeros;  // May be empty.
  std::int64_t bits;
};

Value block_matmul(Value x, const BlockMatrix& matrix, bool may_round_input);
Value block_gather(Value indices, const BlockMatrix& matrix, std::int64_t row_length);

// The numbers in uint8 [..., bytes], each in a uint8 of its own.
Value unpacked(Value bytes, std::int64_t bits);

// For the table of ops. Whoever emits one has checked the matrix, in the user's terms.
TensorType block_matmul_type(const Signature& in);
TensorType block_gather_type(const Signature& in);
Value decompose_block_matmul(Value value);
Value decompose_block_gather(Value value);

}  // namespace stepdown::core
