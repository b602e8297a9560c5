// Attention, the rotary embedding and the writing of a cache: how to emit each, its type, and its
// parts.
#pragma once

#include "common/attention.hpp"
#include "core/graph/builder.hpp"

namespace stepdown::core {

using plugin::AttentionInputs;
using plugin::AttentionOptions;

// Those that are absent are empty.
struct AttentionOperands {
  Value queries, keys, values;
  Value past_keys{}, past_values{}, lengths{};
  Value mask{};

  static AttentionOperands of(const std::vector<Value>& inputs);
};

inline bool is_attention_with_past(const Node& node) {
  return node.op == STEPDOWN_OP_ATTENTION && AttentionInputs{node.inputs.size()}.has_past();
}

Value attention(const AttentionOperands& operands, const AttentionOptions& options);
Value rotary(Value x, Value cosine, Value sine, std::int64_t rotated, bool interleaved);
Value write_rows(Value past, Value rows, Value starts, std::int64_t size);

// For the table of ops.
TensorType attention_type(const Signature& in);
TensorType rotary_type(const Signature& in);
TensorType written_rows_type(const Signature& in);
Value decompose_attention(Value value);
Value decompose_rotary(Value value);
Value decompose_write_rows(Value value);

}  // namespace stepdown::core
