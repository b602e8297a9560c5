#include <cmath>

#include "core/base/errors.hpp"
#include "core/base/limits.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

// Each head of keys or values serves a run of the queries' heads.
Value repeated_heads(Value x, Size heads) {
  Shape shape = x.shape();
  if (shape[1] == heads || shape[1] == 1) return x;
  const Value copies = expand(
      unsqueezed(x, 2),
      {shape[0], shape[1], heads / within(shape[1], 1, heads, "kv_num_heads"), shape[2], shape[3]});
  shape[1] = heads;
  return reshape(copies, shape);
}

// What is added to the scores, if anything.
Value bias_of(const Context& in, Value scores, Size past) {
  const Shape& shape = scores.shape();
  const Value never = scalar_like(scores, -HUGE_VAL);
  const Value zero = scalar_like(scores, 0);
  Value bias = in[3] && in[3].type() == STEPDOWN_BOOL ? where(in[3], zero, never) : in[3];
  if (bias) {
    require_rank(bias, 1, 4);
    Shape after(bias.rank(), 0);
    after.back() = shape[3] - within(bias.shape().back(), 0, shape[3], "length of the mask");
    bias = pad(cast(bias, scores.type()), Shape(bias.rank(), 0), after, never);
  }
  const auto allow = [&](Value allowed) { bias = where(allowed, bias ? bias : zero, never); };
  const Value lengths = in[6] ? reshape(in[6], {shape[0], 1, 1, 1}) : Value();
  if (in.flag("is_causal")) {
    allow(causal_mask(in.builder(), shape[2], shape[3],
                      lengths && !in[4] ? lengths - integer(in.builder(), shape[2])
                                        : integer(in.builder(), past)));
  }
  if (lengths) allow(less(iota(in.builder(), shape[3]), lengths));
  return bias;
}

Results attend(const Context& in) {
  const bool is_packed = in[0].rank() == 3;
  const auto heads = [&](std::size_t input) {
    require_rank(in[input], is_packed ? 3 : 4, is_packed ? 3 : 4);
    const Value x =
        is_packed ? split_heads(in[input], in.integer(input == 0 ? "q_num_heads" : "kv_num_heads"))
                  : in[input];
    if (input == 0 || !in[input + 3]) return x;
    require_rank(in[input + 3], 4, 4);
    return concat({in[input + 3], x}, 2);
  };
  const Value q = heads(0);
  const Value k = heads(1);
  const Value v = heads(2);
  const double scale = in.real("scale", 1 / std::sqrt(static_cast<double>(q.shape()[3])));
  Results stages{matmul(widened(q), repeated_heads(widened(k), q.shape()[1]), false, true) * scale};
  const double cap = in.real("softcap", 0);
  stages.push_back(cap != 0 ? apply(STEPDOWN_OP_TANH, stages[0] * (1 / cap)) * cap : stages[0]);
  const Value bias = bias_of(in, stages[1], in[4] ? in[4].shape()[2] : 0);
  stages.push_back(bias ? stages[1] + bias : stages[1]);
  Value weights = along(STEPDOWN_OP_SOFTMAX, stages[2], 3);
  if (in[3] || in[6])
    weights = where(equal(weights, weights), weights,
                    scalar_like(weights, 0));  // A query may see nothing.
  stages.push_back(weights);
  const Value y =
      cast(matmul(weights, repeated_heads(cast(v, weights.type()), q.shape()[1])), q.type());
  return {
      is_packed ? merge_heads(y) : y, k, v,
      cast(stages[within(in.integer("qk_matmul_output_mode", 0), 0, 3, "qk_matmul_output_mode")],
           q.type())};
}

Results attend_linearly(const Context& in) {
  const Size heads = in.integer("kv_num_heads");
  const std::string_view rule =
      in.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const auto split = [&](std::size_t input, Size count) {
    if (!in[input]) fail_invalid("It lacks an input that its update rule needs.");
    return split_heads(widened(in[input]), count);
  };
  const Value q = split(0, in.integer("q_num_heads"));
  const Value k = split(1, heads);
  const Value v = split(2, heads);
  const Value decay = rule.starts_with("gated") ? apply(STEPDOWN_OP_EXP, split(4, heads)) : Value();
  const Value rate = rule.ends_with("delta")
                         ? split(5, in[5] && in[5].rank() == 3 ? in[5].shape()[2] : 1)
                         : Value();
  const Shape shape{q.shape()[0], heads, k.shape()[3], v.shape()[3]};
  Value state = in[3] ? widened(in[3]) : filled(in.builder(), {q.type(), shape}, 0);
  require_shape(state, shape, "Its past state");
  Results outputs;
  for (Size time = 0; time < within(q.shape()[2], 1, kMaxNodes, "count of steps"); ++time) {
    const auto now = [&](Value x) {
      return slice_axis(x, 2, within(time, 0, x.shape()[2] - 1, "count of steps"), 1);
    };
    if (decay) state = state * moved_axis(now(decay), 3, 2);
    const Value news = rate ? now(rate) * (now(v) - matmul(now(k), state)) : now(v);
    state = state + moved_axis(now(k), 3, 2) * news;
    outputs.push_back(matmul(now(q), repeated_heads(state, q.shape()[1])));
  }
  const double scale =
      in.real("scale", 0) != 0 ? in.real("scale", 0) : 1 / std::sqrt(static_cast<double>(shape[2]));
  return {cast(merge_heads(concat(outputs, 2) * scale), in[0].type()),
          cast(state, in[in[3] ? 3 : 0].type())};
}

Results rotate(const Context& in) {
  require_rank(in[0], 3, 4);
  const Value x = in[0].rank() == 3 ? split_heads(in[0], in.integer("num_heads")) : in[0];
  const Size depth = x.shape()[3];
  const Size turned =
      within(in.integer("rotary_embedding_dim", 0), 0, depth, "rotary_embedding_dim");
  const Size half = (turned != 0 ? turned : depth) / 2;
  const auto angles = [&](Value cache) {
    const Value own = in[3] ? gather(cache, in[3], 0) : cache;
    require_rank(own, 3, 3);
    return unsqueezed(own, 1);
  };
  const Value cosine = angles(in[1]);
  const Value sine = angles(in[2]);
  const bool is_woven = in.flag("interleaved");
  const Value a = slice_axis(x, 3, 0, half, is_woven ? 2 : 1);
  const Value b = slice_axis(x, 3, is_woven ? 1 : half, half, is_woven ? 2 : 1);
  const std::size_t axis = is_woven ? 4 : 3;
  const Value pairs = concat(
      {unsqueezed(a * cosine - b * sine, axis), unsqueezed(a * sine + b * cosine, axis)}, axis);
  const Value y = concat({reshape(pairs, {x.shape()[0], x.shape()[1], x.shape()[2], 2 * half}),
                          slice_axis(x, 3, 2 * half, depth - 2 * half)},
                         3);
  return {in[0].rank() == 3 ? merge_heads(y) : y};
}

constexpr Operator kAttentionOperators[] = {
    {"Attention", 3, 7,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
     attend},
    {"LinearAttention", 3, 6, "chunk_size kv_num_heads q_num_heads scale update_rule",
     attend_linearly},
    {"RotaryEmbedding", 3, 4, "interleaved num_heads rotary_embedding_dim", rotate},
};

}  // namespace

Value split_heads(Value x, Size heads) {
  require_rank(x, 3, 3);
  const Shape& shape = x.shape();
  return moved_axis(reshape(x, {shape[0], shape[1], heads,
                                shape[2] / within(heads, 1, kMaxElements, "count of heads")}),
                    2, 1);
}

Value merge_heads(Value x) {
  const Shape& shape = x.shape();
  return reshape(moved_axis(x, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

Value causal_mask(Builder& builder, Size queries, Size keys, Value past) {
  return apply(STEPDOWN_OP_LESS_OR_EQUAL, iota(builder, keys), iota(builder, queries, 1) + past);
}

std::span<const Operator> attention_operators() { return kAttentionOperators; }

}  // namespace stepdown::core::onnx
