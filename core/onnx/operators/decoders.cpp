// ONNX Runtime's attention and rotary embedding for language models.

#include <fmt/format.h>

#include "core/base/errors.hpp"
#include "core/graph/attention.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

// [batch or 1, tokens]. A single number is that of the first token.
Value positions_of(Value given, Size tokens) {
  const Value positions = cast(given, STEPDOWN_INT64);
  if (positions.count() == 1) return reshape(positions, {1, 1}) + iota(given.builder(), tokens);
  require_rank(positions, 2, 2);
  return positions;
}

// The first `rotated` channels, or as many as the tables have angles for if that is 0.
Value rotated_by_tables(Value x, Value positions, Value cos_table, Value sin_table, Size rotated,
                        bool interleaved) {
  if (!cos_table || !sin_table) fail_invalid("It lacks its tables of cosines and sines.");
  require_rank(cos_table, 2, 2);
  require_shape(sin_table, cos_table.shape(), "Its table of sines");
  const Size angles = cos_table.shape()[1];
  const Size pairs =
      rotated != 0 ? within(rotated / 2, 1, angles, "count of rotated pairs") : angles;
  const auto for_each_token = [&](Value table) {
    return slice_axis(gather(table, unsqueezed(positions, 1), 0), 3, 0, pairs);
  };
  return rotary(x, for_each_token(cos_table), for_each_token(sin_table), 2 * pairs, interleaved);
}

Results rotate_by_positions(const Context& in) {
  const Value input = in[0];
  const Value positions = in[1];
  const Value cos_table = in[2];
  const Value sin_table = in[3];

  if (in.flag("is_packed_batching"))
    fail_unsupported("Its batch is ragged.", "'is_packed_batching'");
  if (in.real("scale", 1) != 1) fail_unsupported("It scales its angles.", "'scale'", "1");
  require_rank(input, 3, 4);
  require_rank(cos_table, 2, 2);
  const bool heads_are_merged = input.rank() == 3;
  Size heads = in.integer("num_heads", 0);
  if (heads == 0)
    heads = input.shape()[2] / (2 * within(cos_table.shape()[1], 1, kMaxElements, "table's width"));
  const Value x = heads_are_merged ? split_heads(input, heads) : input;
  const Value y = rotated_by_tables(x, positions_of(positions, x.shape()[2]), cos_table, sin_table,
                                    in.integer("rotary_embedding_dim", 0), in.flag("interleaved"));
  return {heads_are_merged ? merge_heads(y) : y};
}

// ---- GroupQueryAttention ----

void refuse_rare_forms(const Context& in) {
  const auto is_quantised = [&](std::string_view name) {
    const std::string* kind = in.find<std::string>(name);
    return kind != nullptr && *kind != "NONE";
  };
  const std::pair<bool, std::string_view> forms[] = {
      {static_cast<bool>(in[11]), "head_sink"},
      {static_cast<bool>(in[12]), "k_scale"},
      {static_cast<bool>(in[13]), "v_scale"},
      {static_cast<bool>(in[16]), "query_seqlens"},
      {in.wants_output(3), "output_qk"},
      {in.integer("causal", 1) != 1, "causal"},
      {in.integer("smooth_softmax", 0) == 1, "smooth_softmax"},
      {is_quantised("k_quant_type"), "k_quant_type"},
      {is_quantised("v_quant_type"), "v_quant_type"}};
  for (const auto& [is_used, name] : forms) {
    if (!is_used) continue;
    fail_unsupported(fmt::format("Stepdown doesn't have this form of attention: '{}'.", name),
                     fmt::format("'{}'", name), "a model without it");
  }
  if (in.integer("sliding_window_cache", 0) == 0) return;
  throw Error(
      {.code = "model.unsupported",
       .message = "Stepdown doesn't have this form of attention: 'sliding_window_cache'.",
       .found = "'sliding_window_cache'",
       .required = "a cache that keeps every token",
       .remedy = "Give ONNX Runtime GenAI's builder `--extra_options windowed_kv_cache=false`."});
}

// Without keys and values, the first input has all three side by side.
AttentionOperands grouped_heads(const Context& in, Value query, Value key, Value value) {
  const Size heads = within(in.integer("num_heads"), 1, kMaxElements, "num_heads");
  const Size groups = within(in.integer("kv_num_heads"), 1, heads, "kv_num_heads");
  if (key && value)
    return {split_heads(query, heads), split_heads(key, groups), split_heads(value, groups)};
  if (key || value) fail_invalid("It has only one of keys and values.");
  const Value all = split_heads(query, heads + 2 * groups);
  return {slice_axis(all, 1, 0, heads), slice_axis(all, 1, heads, groups),
          slice_axis(all, 1, heads + groups, groups)};
}

// int32 [batch], from the number of each item's last key. The model is told `total`, the most keys
// that an item has. If those are all new, any padding comes after the tokens that count.
Value past_lengths(Value last_keys, Size batch, Size tokens, Size total) {
  Builder& builder = last_keys.builder();
  if (last_keys.count() != batch) {
    fail_shape("Its lengths don't fit its batch.", shape_text(last_keys.shape()),
               fmt::format("{} of them", batch));
  }
  if (total == tokens) return filled(builder, {STEPDOWN_INT32, {batch}}, 0);
  const auto number = [&](Size value) {
    return builder.scalar(STEPDOWN_INT32, static_cast<double>(value));
  };
  const Value lengths = reshape(cast(last_keys, STEPDOWN_INT32), {batch}) - number(tokens - 1);
  return apply(STEPDOWN_OP_MIN, apply(STEPDOWN_OP_MAX, lengths, number(0)), number(total - tokens));
}

void check_context(Size total, Value cos_table) {
  require_rank(cos_table, 2, 2);
  const Size positions = cos_table.shape()[0];
  if (total <= positions) return;
  throw Error({.code = "input.shape",
               .message = "The model's context is full.",
               .found = fmt::format("{} tokens", total),
               .required = fmt::format("{} at most", positions),
               .remedy = "Give a shorter text, or rewind the state."});
}

Results attend_in_groups(const Context& in) {
  const Value past_keys = in[3];
  const Value past_values = in[4];
  const Value last_keys = in[5];
  const Value total_length = in[6];
  const Value cos_table = in[7];
  const Value sin_table = in[8];
  const Value position_ids = in[9];
  const Value bias = in[10];
  const Value query_norm = in[14];
  const Value key_norm = in[15];

  refuse_rare_forms(in);
  if (!last_keys || !total_length) fail_invalid("It lacks its lengths.");
  if (!past_keys != !past_values) fail_invalid("It has only one of past keys and past values.");
  AttentionOperands heads = grouped_heads(in, in[0], in[1], in[2]);
  const Shape shape = heads.queries.shape();
  const Size tokens = shape[2];
  const Size total = in.one_integer(total_length);
  if (tokens == 0) fail_shape("It is given no tokens.", "0", "1 at least");
  if (past_keys) require_rank(past_keys, 4, 4);
  const Size capacity = past_keys ? past_keys.shape()[2] : 0;
  if (total < tokens || total - tokens > capacity) {
    fail_shape(
        "Its total length, which is that of the attention mask, doesn't fit its tokens.",
        std::to_string(total),
        fmt::format("{}, for {} past tokens and {} new", capacity + tokens, capacity, tokens));
  }
  const Value lengths = past_lengths(last_keys, shape[0], tokens, total);

  const double epsilon = in.real("qk_norm_epsilon", 1e-6F);
  if (query_norm)
    heads.queries = rms_norm(heads.queries, query_norm, in.real("q_norm_epsilon", epsilon));
  if (key_norm) heads.keys = rms_norm(heads.keys, key_norm, in.real("k_norm_epsilon", epsilon));
  if (in.flag("do_rotary")) {
    if (!position_ids && cos_table) check_context(total, cos_table);
    Value positions = position_ids;
    if (!position_ids) {
      positions = unsqueezed(cast(lengths, STEPDOWN_INT64), 1) + iota(in.builder(), tokens);
    } else if (total == tokens) {  // Of a first prompt's positions, only the very first counts.
      const Value all = reshape(position_ids, {position_ids.count()});
      positions = positions_of(slice_axis(all, 0, 0, 1), tokens);
    }
    for (Value* x : {&heads.queries, &heads.keys})
      *x = rotated_by_tables(*x, positions, cos_table, sin_table, 0, in.flag("rotary_interleaved"));
  }

  if (total > tokens) {
    heads.past_keys = past_keys;
    heads.past_values = past_values;
    heads.lengths = lengths;
  }
  if (bias) {
    require_rank(bias, 4, 4);
    within(bias.shape()[3], total, kMaxElements, "attention bias's width");
    heads.mask = slice_axis(bias, 3, 0, total);
  }
  const Value y =
      attention(heads, {.scale = scale_or_default(in, shape[3]),
                        .soft_cap = std::max(in.real("softcap", 0), 0.0),
                        .causal = true,
                        .window = std::max<Size>(in.integer("local_window_size", -1), 0)});
  const auto present = [&](Value past, Value rows) {
    return capacity == 0 ? rows : write_rows(past, rows, lengths, std::max(capacity, total));
  };
  return {merge_heads(y), present(past_keys, heads.keys), present(past_values, heads.values)};
}

constexpr Operator kDecoderOperators[] = {
    {"com.microsoft.GroupQueryAttention", 1, 17,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
     "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
     "scale sliding_window_cache smooth_softmax softcap v_quant_type",
     attend_in_groups},
    {"com.microsoft.RotaryEmbedding", 4, 4,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale", rotate_by_positions},
};

}  // namespace

std::span<const Operator> decoder_operators() { return kDecoderOperators; }

}  // namespace stepdown::core::onnx
