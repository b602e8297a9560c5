// ONNX Runtime's ops for multi-head attention.

#include <cmath>

#include "core/base/errors.hpp"
#include "core/onnx/quantised.hpp"

namespace stepdown::core::onnx {
namespace {

// Whether each key is no padding. The op's input is a mask, or each row's end, and perhaps each
// row's start after those.
Value visible_keys(Value mask, Size batch, Size key_count) {
  mask = cast(mask, STEPDOWN_INT64);
  if (mask.rank() == 2) mask = unsqueezed(mask, 1);  // The same for each query.
  if (mask.rank() == 3) return less(scalar_like(mask, 0), unsqueezed(mask, 1));
  if (mask.shape() != Shape{batch} && mask.shape() != Shape{2 * batch})
    fail_unsupported("Its mask has a rare form.", shape_text(mask.shape()));

  const Value keys = iota(mask.builder(), key_count);
  const auto bounds_from = [&](Size first) {
    return reshape(slice_axis(mask, 0, first, batch), {batch, 1, 1, 1});
  };
  const Value before_the_end = less(keys, bounds_from(0));
  if (mask.count() == batch) return before_the_end;
  const Value from_the_start = apply(STEPDOWN_OP_LESS_OR_EQUAL, bounds_from(batch), keys);
  return apply(STEPDOWN_OP_MIN, before_the_end, from_the_start);
}

// Each is [batch, heads, tokens, depth].
struct Heads {
  Value queries;
  Value keys;
  Value values;
  Size past_keys = 0;  // Those of earlier calls, which come first.
};

// `mask` and `bias` may be empty.
Value attend_by_heads(const Context& in, const Heads& heads, Value mask, Value bias) {
  const Value q = widened(heads.queries);
  const Value k = widened(heads.keys);
  const Value v = widened(heads.values);
  const Value scores = matmul(q, k, false, true) * scale_or_default(in, q.shape()[3]);
  const Size batch = scores.shape()[0];
  const Size queries = scores.shape()[2];
  const Size keys = scores.shape()[3];

  const Value zero = scalar_like(q, 0);
  if (bias) bias = widened(bias);
  if (mask) {
    const Value hidden = scalar_like(q, in.real("mask_filter_value", -10000));
    bias = plus(where(visible_keys(mask, batch, keys), zero, hidden), bias);
  }
  if (in.flag("unidirectional")) {
    // The queries are the last of the keys. If the new keys are too few for that, they start
    // together.
    const Size first_query = std::max(keys - queries, heads.past_keys);
    const Value allowed =
        causal_mask(in.builder(), queries, keys, integer(in.builder(), first_query));
    bias = where(allowed, bias ? bias : zero, scalar_like(q, -HUGE_VAL));
  }
  const Value weights = along(STEPDOWN_OP_SOFTMAX, plus(scores, bias), 3);
  return merge_heads(cast(matmul(weights, v), heads.queries.type()));
}

[[noreturn]] void refuse_form(std::string message, std::string found, std::string remedy) {
  throw Error({.code = "model.unsupported",
               .message = std::move(message),
               .found = std::move(found),
               .required = "attention without it",
               .remedy = std::move(remedy)});
}

[[noreturn]] void refuse_shared_buffer(std::string found) {
  refuse_form("It writes into the buffer of its past keys and values.", std::move(found),
              "Use a copy of the model whose cache grows with each token, such as the one that "
              "ONNX Runtime's tools made this from. Publishers often have it in the same folder.");
}

// `projected` has the queries, the keys and the values side by side, and `past` the keys stacked on
// the values. The last three may be empty.
Results attend_to_self(const Context& in, Value projected, Value mask, Value past,
                       Value attention_bias) {
  if (in.flag("past_present_share_buffer")) refuse_shared_buffer("'past_present_share_buffer'");
  if (in.flag("do_rotary")) {
    refuse_form("It has a rotary embedding built in.", "'do_rotary'",
                "ONNX Runtime runs this form only on a GPU. Use the copy of the model that was "
                "published for CPUs: Stepdown runs that on a GPU too.");
  }
  const Size columns = projected.shape()[2];
  const Shape sizes = in.list("qkv_hidden_sizes", Shape(3, columns / 3));
  within(std::ssize(sizes), 3, 3, "qkv_hidden_sizes");

  Size used = 0;
  const auto next_heads = [&](Size size) {
    const Value part =
        slice_axis(projected, 2, used, within(size, 0, columns - used, "qkv_hidden_sizes"));
    used += size;
    return split_heads(part, in.integer("num_heads"));
  };
  Heads heads{next_heads(sizes[0]), next_heads(sizes[1]), next_heads(sizes[2])};
  if (past) {
    require_rank(past, 5, 5);
    within(past.shape()[0], 2, 2, "past's first axis");
    const Shape each(past.shape().begin() + 1, past.shape().end());
    heads.past_keys = each[2];
    heads.keys = after_past(reshape(slice_axis(past, 0, 0, 1), each), heads.keys);
    heads.values = after_past(reshape(slice_axis(past, 0, 1, 1), each), heads.values);
  }

  const Value y = attend_by_heads(in, heads, mask, attention_bias);
  if (!in.wants_output(1)) return {y};
  return {y, concat({unsqueezed(heads.keys, 0), unsqueezed(heads.values, 0)}, 0)};
}

Results self_attention(const Context& in) {
  const Value input = in[0];
  const Value weights = in[1];
  const Value bias = in[2];
  const Value mask = in[3];
  const Value past = in[4];
  const Value attention_bias = in[5];

  require_rank(input, 3, 3);
  require_rank(weights, 2, 2);
  return attend_to_self(in, plus(matmul(input, weights), bias), mask, past, attention_bias);
}

// Only the projection is in integers.
Results quantised_self_attention(const Context& in) {
  const Quantised input{.values = in[0], .scale = in[3], .zero = in[6], .axis = kRows};
  const Quantised weights{.values = in[1], .scale = in[4], .zero = in[7], .axis = kColumns};
  const Value bias = in[2];
  const Value mask = in[5];
  const Value past = in[8];

  require_rank(input.values, 3, 3);
  require_rank(weights.values, 2, 2);
  const Value projected = cast(multiply(input, weights) + widened(bias), bias.type());
  return attend_to_self(in, projected, mask, past, {});
}

// One of the `count` tensors in [batch, tokens, heads, count, depth], with its heads merged.
Value packed_part(Value packed, Size count, Size which) {
  require_rank(packed, 5, 5);
  const Shape& shape = packed.shape();
  within(shape[3], count, count, "packed input's fourth axis");
  return reshape(slice_axis(packed, 3, which, 1), {shape[0], shape[1], shape[2] * shape[4]});
}

// The first input may hold all three, or the second the last two.
std::array<Value, 3> queries_keys_and_values(const Context& in) {
  const Value query = in[0];
  const Value key = in[1];
  const Value value = in[2];

  if (key && value) return {query, key, value};
  if (key) return {query, packed_part(key, 2, 0), packed_part(key, 2, 1)};
  if (value) fail_invalid("It has values but no keys.");
  return {packed_part(query, 3, 0), packed_part(query, 3, 1), packed_part(query, 3, 2)};
}

Results multi_head_attention(const Context& in) {
  const auto [query, key, value] = queries_keys_and_values(in);
  const Value biases = in[3];  // Of those three, end to end.
  const Value mask = in[4];
  const Value attention_bias = in[5];
  const Value past_key = in[6];
  const Value past_value = in[7];
  const Value past_length = in[8];
  const Value cache_indirection = in[9];

  if (past_length) refuse_shared_buffer("the input 'past_sequence_length'");
  if (cache_indirection) refuse_shared_buffer("the input 'cache_indirection'");
  require_rank(query, 3, 3);
  require_rank(key, 3, 4);
  require_rank(value, key.rank(), key.rank());
  if (key.rank() == 4 && (past_key || past_value))
    fail_invalid("It has a past, though its keys are split into heads already.");

  Size used = 0;
  // Keys and values that are split into heads already are taken as they are.
  const auto next_heads = [&](Value x, Value past) {
    if (x.rank() == 4) return x;
    const Size size = x.shape()[2];
    if (biases) {
      within(size, 0, biases.count() - used, "bias's length");
      x = x + slice_axis(reshape(biases, {biases.count()}), 0, used, size);
    }
    used += size;
    return after_past(past, split_heads(x, in.integer("num_heads")));
  };
  Heads heads{next_heads(query, Value()), next_heads(key, past_key), next_heads(value, past_value)};
  if (past_key) heads.past_keys = past_key.shape()[2];
  return {attend_by_heads(in, heads, mask, attention_bias), heads.keys, heads.values};
}

constexpr Operator kMultiHeadOperators[] = {
    {"com.microsoft.Attention", 2, 7,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional",
     self_attention},
    {"com.microsoft.MultiHeadAttention", 1, 10, "mask_filter_value num_heads scale unidirectional",
     multi_head_attention},
    {"com.microsoft.QAttention", 5, 9,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
     quantised_self_attention},
};

}  // namespace

std::span<const Operator> multi_head_operators() { return kMultiHeadOperators; }

}  // namespace stepdown::core::onnx
