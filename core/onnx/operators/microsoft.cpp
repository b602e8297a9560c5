// The ops that ONNX Runtime's optimiser leaves in transformers.

#include <cmath>

#include "core/base/errors.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

template <Op op>
Results activation(const Context& in) {
  return {apply(op, plus(in[0], in[1]))};
}

Results quick_gelu(const Context& in) {
  return {in[0] * apply(STEPDOWN_OP_SIGMOID, in[0] * in.real("alpha", 1.702F))};
}

Results fused_product(const Context& in) {
  if (in.flag("transBatchA") || in.flag("transBatchB"))
    fail_unsupported("It transposes batch axes.");
  return {multiply(in[0], in[1], in.flag("transA"), in.flag("transB") && in[1].rank() > 1) *
          in.real("alpha", 1)};
}

Value layer_normalised(const Context& in, Value x, Value scale, Value shift) {
  require_rank(x, 1);
  return layer_norm(x, scale, shift ? shift : filled(in.builder(), scale.node().type, 0),
                    in.real("epsilon", 1e-12F));
}

Results skip_layer_norm(const Context& in) {
  const Value sum = plus(in[0], in[4]) + in[1];
  return {layer_normalised(in, sum, in[2], in[3]), {}, {}, sum};
}

Results skip_rms_norm(const Context& in) {
  const Value sum = plus(in[0], in[3]) + in[1];
  require_rank(sum, 1);
  const Value x = widened(sum);
  const Value mean = reduce(STEPDOWN_OP_REDUCE_MEAN, x * x, {std::ssize(x.shape()) - 1});
  return {cast(x / power(mean + in.real("epsilon", 1e-12F), 0.5), sum.type()) * in[2], {}, {}, sum};
}

Results embed(const Context& in) {
  require_rank(in[0], 2, 2);
  if (!in[2] || !in[3] || !in[5]) fail_invalid("It lacks a table or its scale.");
  const auto rows = [](Value table, Value indices) {
    require_rank(table, 2, 2);
    return gather(table, indices, 0);
  };
  const Shape& shape = in[0].shape();
  Value sum = rows(in[2], in[0]);
  sum = sum + rows(in[3], in[8] ? in[8] : iota(in.builder(), shape[1]));
  if (in[1] && in[4]) sum = sum + rows(in[4], in[1]);
  if (in[7]) require_shape(in[7], shape, "Its mask");
  const Value lengths = in[7] ? reshape(reduce(STEPDOWN_OP_REDUCE_SUM, in[7], {1}), {shape[0]})
                              : filled(in.builder(), {STEPDOWN_INT32, {shape[0]}}, 0);
  return {layer_normalised(in, sum, in[5], in[6]), lengths, sum};
}

// Which keys are padding: a mask, or each row's end, and perhaps its start after those.
Value visible(Value mask, const Shape& scores) {
  mask = cast(mask, STEPDOWN_INT64);
  if (mask.rank() == 2 || mask.rank() == 3)
    return less(scalar_like(mask, 0), unsqueezed(mask.rank() == 2 ? unsqueezed(mask, 1) : mask, 1));
  if (mask.shape() != Shape{scores[0]} && mask.shape() != Shape{2 * scores[0]})
    fail_unsupported("Its mask has a rare form.", shape_text(mask.shape()));
  const Value keys = iota(mask.builder(), scores[3]);
  const auto bound = [&](Size start) {
    return reshape(slice_axis(mask, 0, start, scores[0]), {scores[0], 1, 1, 1});
  };
  const Value before_the_end = less(keys, bound(0));
  return mask.count() == scores[0]
             ? before_the_end
             : apply(STEPDOWN_OP_MIN, before_the_end,
                     apply(STEPDOWN_OP_LESS_OR_EQUAL, bound(scores[0]), keys));
}

Value attend(const Context& in, const std::array<Value, 3>& heads, Value mask, Value bias,
             Size past) {
  const Value q = widened(heads[0]);
  const Value k = widened(heads[1]);
  const Value v = widened(heads[2]);
  if (bias) bias = widened(bias);
  const double scale = in.real("scale", 0) != 0 ? in.real("scale", 0)
                                                : 1 / std::sqrt(static_cast<double>(q.shape()[3]));
  const Value scores = matmul(q, k, false, true) * scale;
  const Shape& shape = scores.shape();
  const Value zero = scalar_like(q, 0);
  if (mask)
    bias = plus(
        where(visible(mask, shape), zero, scalar_like(q, in.real("mask_filter_value", -10000))),
        bias);
  if (in.flag("unidirectional") && shape[2] > 1) {
    bias = where(causal_mask(in.builder(), shape[2], shape[3], integer(in.builder(), past)),
                 bias ? bias : zero, scalar_like(q, -HUGE_VAL));
  }
  return merge_heads(
      cast(matmul(along(STEPDOWN_OP_SOFTMAX, plus(scores, bias), 3), v), heads[0].type()));
}

Value with_past(Value past, Value x) {
  if (past) require_rank(past, 4, 4);
  return past ? concat({past, x}, 2) : x;
}

Results self_attention(const Context& in) {
  if (in.flag("do_rotary") || in.flag("past_present_share_buffer"))
    fail_unsupported("It rotates, or shares its cache's buffer.");
  require_rank(in[0], 3, 3);
  require_rank(in[1], 2, 2);
  const Value all = plus(matmul(in[0], in[1]), in[2]);
  const Shape sizes = in.list("qkv_hidden_sizes", Shape(3, all.shape()[2] / 3));
  within(std::ssize(sizes), 3, 3, "qkv_hidden_sizes");
  if (in[4]) require_rank(in[4], 5, 5);
  if (in[4]) within(in[4].shape()[0], 2, 2, "past's first axis");
  std::array<Value, 3> heads;
  for (Size i = 0, start = 0; i < 3; start += sizes[i++]) {
    heads.at(i) = split_heads(
        slice_axis(all, 2, start, within(sizes[i], 0, all.shape()[2] - start, "qkv_hidden_sizes")),
        in.integer("num_heads"));
    if (i > 0 && in[4])
      heads.at(i) = with_past(
          reshape(slice_axis(in[4], 0, i - 1, 1), {in[4].shape().begin() + 1, in[4].shape().end()}),
          heads.at(i));
  }
  return {
      attend(in, heads, in[3], in[5], in[4] ? in[4].shape()[3] : 0),
      in.wants_output(1) ? concat({unsqueezed(heads[1], 0), unsqueezed(heads[2], 0)}, 0) : Value()};
}

Results multi_head_attention(const Context& in) {
  if (!in[1] || !in[2]) fail_unsupported("Its queries, keys and values are packed together.");
  std::array<Value, 3> heads;
  Size start = 0;
  for (std::size_t i = 0; i < 3; ++i) {
    require_rank(in[i], 3, 4);
    heads.at(i) = in[i];
    if (in[i].rank() == 4) continue;
    const Size size = in[i].shape()[2];
    const Value bias = in[3] ? slice_axis(reshape(in[3], {in[3].count()}), 0, start,
                                          within(size, 0, in[3].count() - start, "bias's length"))
                             : Value();
    heads.at(i) = with_past(i > 0 ? in[5 + i] : Value(),
                            split_heads(plus(in[i], bias), in.integer("num_heads")));
    start += size;
  }
  const Size past = in[1].rank() == 3 ? heads[1].shape()[2] - in[1].shape()[1] : 0;
  return {attend(in, heads, in[4], in[5], past), heads[1], heads[2]};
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
    {"com.microsoft.QuickGelu", 1, 1, "alpha", quick_gelu},
    {"com.microsoft.SkipLayerNormalization", 3, 5, "epsilon", skip_layer_norm},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 3, 4, "epsilon", skip_rms_norm},
};

}  // namespace

std::span<const Operator> microsoft_operators() { return kMicrosoftOperators; }

}  // namespace stepdown::core::onnx
