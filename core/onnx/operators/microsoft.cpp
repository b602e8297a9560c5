// The ops that ONNX Runtime's optimiser leaves in transformers.

#include <cmath>

#include "core/base/errors.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

template <Op op>
Results activation(const Context& in) {
  const Value x = in[0];
  const Value bias = in[1];
  return {apply(op, plus(x, bias))};
}

Results quick_gelu(const Context& in) {
  const Value x = in[0];
  return {x * apply(STEPDOWN_OP_SIGMOID, x * in.real("alpha", 1.702F))};
}

Results fused_product(const Context& in) {
  const Value a = in[0];
  const Value b = in[1];
  if (in.flag("transBatchA") || in.flag("transBatchB"))
    fail_unsupported("It transposes batch axes.");
  const Value product = scaled_product(a, b, in.flag("transA"), in.flag("transB") && b.rank() > 1,
                                       in.real("alpha", 1));
  return {cast(product, a.type())};
}

Value layer_normalised(const Context& in, Value x, Value scale, Value shift) {
  require_rank(x, 1);
  return layer_norm(x, scale, shift ? shift : filled(in.builder(), scale.node().type, 0),
                    in.real("epsilon", 1e-12F));
}

Results skip_layer_norm(const Context& in) {
  const Value x = in[0];
  const Value skip = in[1];
  const Value scale = in[2];
  const Value shift = in[3];
  const Value bias = in[4];
  const Value sum = plus(x, bias) + skip;
  return {layer_normalised(in, sum, scale, shift), {}, {}, sum};
}

Results skip_rms_norm(const Context& in) {
  const Value input = in[0];
  const Value skip = in[1];
  const Value scale = in[2];
  const Value bias = in[3];

  const Value sum = plus(input, bias) + skip;
  require_rank(sum, 1);
  return {rms_norm(sum, scale, in.real("epsilon", 1e-12F)), {}, {}, sum};
}

Results embed(const Context& in) {
  const Value token_ids = in[0];
  const Value segment_ids = in[1];
  const Value word_table = in[2];
  const Value position_table = in[3];
  const Value segment_table = in[4];
  const Value scale = in[5];
  const Value shift = in[6];
  const Value mask = in[7];
  const Value position_ids = in[8];

  require_rank(token_ids, 2, 2);
  if (!word_table || !position_table || !scale) fail_invalid("It lacks a table or its scale.");
  const auto rows = [](Value table, Value indices) {
    require_rank(table, 2, 2);
    return widened(gather(table, indices, 0));
  };
  const Shape& shape = token_ids.shape();
  Value sum = rows(word_table, token_ids);
  sum = sum + rows(position_table, position_ids ? position_ids : iota(in.builder(), shape[1]));
  if (segment_ids && segment_table) sum = sum + rows(segment_table, segment_ids);
  if (mask) require_shape(mask, shape, "Its mask");
  const Value lengths = mask ? reshape(reduce(STEPDOWN_OP_REDUCE_SUM, mask, {1}), {shape[0]})
                             : filled(in.builder(), {STEPDOWN_INT32, {shape[0]}}, 0);
  const Value y = layer_normalised(in, sum, widened(scale), shift ? widened(shift) : shift);
  return {cast(y, word_table.type()), lengths, cast(sum, word_table.type())};
}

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

// One projection gives the queries, the keys and the values, side by side.
Results self_attention(const Context& in) {
  const Value input = in[0];
  const Value weights = in[1];
  const Value bias = in[2];
  const Value mask = in[3];
  const Value past = in[4];  // The keys, stacked on the values.
  const Value attention_bias = in[5];

  if (in.flag("do_rotary") || in.flag("past_present_share_buffer"))
    fail_unsupported("It rotates, or shares its cache's buffer.");
  require_rank(input, 3, 3);
  require_rank(weights, 2, 2);
  const Value projected = plus(matmul(input, weights), bias);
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

Results multi_head_attention(const Context& in) {
  const Value query = in[0];
  const Value key = in[1];
  const Value value = in[2];
  const Value biases = in[3];  // Of those three, end to end.
  const Value mask = in[4];
  const Value attention_bias = in[5];
  const Value past_key = in[6];
  const Value past_value = in[7];

  if (!key || !value) fail_unsupported("Its queries, keys and values are packed together.");
  Size used = 0;
  // One that is split into heads already is taken as it is.
  const auto next_heads = [&](Value x, Value past) {
    require_rank(x, 3, 4);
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
  if (past_key && key.rank() == 3) heads.past_keys = past_key.shape()[2];
  return {attend_by_heads(in, heads, mask, attention_bias), heads.keys, heads.values};
}

constexpr Operator kMicrosoftOperators[] = {
    {"com.microsoft.Attention", 2, 6,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional",
     self_attention},
    {"com.microsoft.BiasGelu", 2, 2, "", activation<STEPDOWN_OP_GELU>},
    {"com.microsoft.EmbedLayerNormalization", 1, 9, "epsilon mask_index_type", embed},
    {"com.microsoft.FastGelu", 1, 2, "", activation<STEPDOWN_OP_GELU_TANH>},
    {"com.microsoft.FusedMatMul", 2, 2, "alpha transA transB transBatchA transBatchB",
     fused_product},
    {"com.microsoft.Gelu", 1, 1, "", activation<STEPDOWN_OP_GELU>},
    {"com.microsoft.MultiHeadAttention", 1, 8, "mask_filter_value num_heads scale unidirectional",
     multi_head_attention},
    {"com.microsoft.QuickGelu", 1, 1, "alpha", in_float32<quick_gelu>},
    {"com.microsoft.SkipLayerNormalization", 3, 5, "epsilon", in_float32<skip_layer_norm>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 3, 4, "epsilon", skip_rms_norm},
};

}  // namespace

std::span<const Operator> microsoft_operators() { return kMicrosoftOperators; }

}  // namespace stepdown::core::onnx
