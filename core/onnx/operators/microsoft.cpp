// The ops that ONNX Runtime's optimiser leaves in transformers, besides attention.

#include "core/base/errors.hpp"
#include "core/onnx/quantised.hpp"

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
  // With transBatch, an operand's rows come before its batch axes.
  const auto operand = [&](Value x, std::string_view attribute) {
    if (!in.flag(attribute)) return x;
    require_rank(x, 3);
    return moved_axis(x, 0, x.rank() - 2);
  };
  const Value a = operand(in[0], "transBatchA");
  const Value b = operand(in[1], "transBatchB");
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

// In float32. A tensor without a scale is real already.
Value real_values(const Quantised& x) { return x.scale ? dequantise(x) : widened(x.values); }

// In float32. Only the rows that are picked from a quantised table are dequantised.
Value embedding_rows(Quantised table, Value indices) {
  require_rank(table.values, 2, 2);
  table.values = gather(table.values, indices, 0);
  return real_values(table);
}

struct EmbeddingWeights {
  Quantised words;
  Quantised positions;
  Quantised segments;
  Quantised scale;
  Quantised shift;
};

// The norm, each row's count of tokens, and the sum before the norm. The reals are in float32.
Results embedded(const Context& in, const EmbeddingWeights& weights, Value position_ids) {
  const Value token_ids = in[0];
  const Value segment_ids = in[1];
  const Value mask = in[7];

  require_rank(token_ids, 2, 2);
  if (!weights.words.values || !weights.positions.values || !weights.scale.values)
    fail_invalid("It lacks a table or its scale.");
  const Shape& shape = token_ids.shape();
  if (!position_ids) position_ids = iota(in.builder(), shape[1]);
  Value sum = embedding_rows(weights.words, token_ids);
  sum = sum + embedding_rows(weights.positions, position_ids);
  if (segment_ids && weights.segments.values)
    sum = sum + embedding_rows(weights.segments, segment_ids);

  if (mask) require_shape(mask, shape, "Its mask");
  const Value lengths = mask ? reshape(reduce(STEPDOWN_OP_REDUCE_SUM, mask, {1}), {shape[0]})
                             : filled(in.builder(), {STEPDOWN_INT32, {shape[0]}}, 0);
  const Value shift = weights.shift.values ? real_values(weights.shift) : Value();
  return {layer_normalised(in, sum, real_values(weights.scale), shift), lengths, sum};
}

Results embed(const Context& in) {
  const EmbeddingWeights weights{.words = {in[2]},
                                 .positions = {in[3]},
                                 .segments = {in[4]},
                                 .scale = {in[5]},
                                 .shift = {in[6]}};
  const Value position_ids = in[8];

  const Results wide = embedded(in, weights, position_ids);
  const Type type = weights.words.values.type();
  return {cast(wide[0], type), wide[1], cast(wide[2], type)};
}

Results embed_quantised(const Context& in) {
  // The five weights come from input 2 on, their scales from 8, and their zero points from 13.
  const auto weight = [&](std::size_t which) {
    Quantised x{.values = in[2 + which], .scale = in[8 + which], .zero = in[13 + which]};
    if (!x.values) return Quantised{};
    if (!x.scale) fail_invalid("It lacks a scale.");
    x.scale = as_scalar(x.scale);
    if (x.zero) x.zero = as_scalar(x.zero);
    return x;
  };
  return embedded(in, {weight(0), weight(1), weight(2), weight(3), weight(4)}, {});
}

constexpr Operator kMicrosoftOperators[] = {
    {"com.microsoft.BiasGelu", 2, 2, "", activation<STEPDOWN_OP_GELU>},
    {"com.microsoft.EmbedLayerNormalization", 1, 9, "epsilon mask_index_type", embed},
    {"com.microsoft.FastGelu", 1, 2, "", activation<STEPDOWN_OP_GELU_TANH>},
    {"com.microsoft.FusedMatMul", 2, 2, "alpha transA transB transBatchA transBatchB",
     fused_product},
    {"com.microsoft.Gelu", 1, 1, "", activation<STEPDOWN_OP_GELU>},
    {"com.microsoft.QEmbedLayerNormalization", 1, 18, "epsilon", embed_quantised},
    {"com.microsoft.QuickGelu", 1, 1, "alpha", in_float32<quick_gelu>},
    {"com.microsoft.SkipLayerNormalization", 3, 5, "epsilon", in_float32<skip_layer_norm>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 3, 4, "epsilon", skip_rms_norm},
};

}  // namespace

std::span<const Operator> microsoft_operators() { return kMicrosoftOperators; }

}  // namespace stepdown::core::onnx
