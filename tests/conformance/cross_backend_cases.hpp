// Cases in which each backend must agree with `reference`. They add two things to op_cases.onnx:
// rows long enough for vector kernels, and the seeded series of the random ops, which no other
// implementation shares. They can't show that a translator is right.
#pragma once

#include "tests/support/sessions.hpp"

namespace stepdown::test {

struct CrossBackendCase {
  std::string op;
  std::string bytes{};
  Feeds feeds{};

  // A shape stands for a float32 input, and a tensor for a weight, but the first is always an
  // input.
  CrossBackendCase(std::string name, const std::vector<std::variant<Shape, Tensor>>& inputs,
                   const std::vector<NodeAttribute>& attributes = {})
      : op(std::move(name)) {
    ModelWriter model(op == "Upsample" ? 9 : 26);
    std::vector<std::string> names;
    for (const auto& each : inputs) {
      const auto* shape = std::get_if<Shape>(&each);
      const Tensor tensor = shape != nullptr ? noise(*shape, static_cast<unsigned>(names.size()))
                                             : std::get<Tensor>(each);
      if (shape == nullptr && !names.empty()) {
        names.push_back(model.weight(tensor));
        continue;
      }
      names.push_back(
          model.input("x" + std::to_string(names.size()), tensor.type().shape, tensor.type().type));
      feeds.emplace_back(names.back(), tensor);
    }
    bytes = model.output(model.node(op, names, attributes)).bytes();
  }
};

inline std::vector<CrossBackendCase> cross_backend_cases() {
  const Shape rows{2, 3, 8};
  const Shape row{8};
  const Shape image{1, 4, 5, 5};
  const Tensor whole = noise(rows, 1, STEPDOWN_INT32);
  const Tensor bytes = noise({3, 8}, 1, STEPDOWN_UINT8);
  const Tensor weights = noise({8, 8}, 2, STEPDOWN_INT8);
  const Tensor scale = floats({}, {0.0625});
  const Tensor zero = integers({}, {3}, STEPDOWN_UINT8);
  const Tensor signed_zero = integers({}, {0}, STEPDOWN_INT8);
  const Tensor tokens = integers({1, 3}, {1, 0, 2}, STEPDOWN_INT32);
  const NodeAttribute seed{"seed", 1.0};
  const NodeAttribute heads{"num_heads", 2};
  const std::vector<NodeAttribute> both_heads{{"q_num_heads", 2}, {"kv_num_heads", 2}};
  const std::string ms = "com.microsoft.";
  return {
      {"AffineGrid", {Shape{1, 2, 3}, list({1, 1, 4, 5})}},
      {"Attention", {rows, rows, rows}, both_heads},
      {"BitCast", {whole}, {{"to", STEPDOWN_UINT32}}},
      {"BitwiseAnd", {whole, whole}},
      {"BitwiseNot", {whole}},
      {"BitwiseOr", {whole, whole}},
      {"BitwiseXor", {whole, whole}},
      {"CausalConvWithState", {rows, Shape{3, 1, 4}}},
      {"CenterCropPad", {rows, list({3, 3, 5})}},
      {"Col2Im", {Shape{1, 4, 9}, list({4, 4}), list({2, 2})}},
      {"CumProd", {rows, integers({}, {1})}},
      {"DeformConv", {image, Shape{2, 4, 2, 2}, Shape{1, 8, 4, 4}}},
      {"Gelu", {rows}},
      {"GlobalLpPool", {image}},
      {"GroupNormalization", {image, Shape{4}, Shape{4}}, {{"num_groups", 2}}},
      {"LinearAttention", {rows, rows, rows, Shape{2, 2, 4, 4}, rows, Shape{2, 3, 2}}, both_heads},
      {"LpNormalization", {rows}},
      {"LpPool", {image}, {{"kernel_shape", Shape{2, 2}}}},
      {"Mish", {rows}},
      {"Multinomial", {Shape{3, 8}}, {seed}},
      {"RMSNormalization", {rows, row}},
      {"RandomNormal", {}, {seed, {"shape", rows}}},
      {"RandomNormalLike", {rows}, {seed}},
      {"RandomUniform", {}, {seed, {"shape", rows}}},
      {"RotaryEmbedding", {rows, Shape{2, 3, 2}, Shape{2, 3, 2}}, {heads}},
      {"SimplifiedLayerNormalization", {rows, row}},
      {"Swish", {rows}},
      {"TensorScatter", {rows, Shape{2, 1, 8}, list({2, 0})}},
      {ms + "Attention", {rows, Shape{8, 24}, Shape{24}}, {heads}},
      {ms + "BiasGelu", {rows, row}},
      {ms + "DequantizeLinear", {bytes, scale, zero}},
      {ms + "DynamicQuantizeMatMul", {rows, weights, scale}},
      {ms + "EmbedLayerNormalization",
       {tokens, tokens, Shape{3, 8}, Shape{3, 8}, Shape{3, 8}, row, row}},
      {ms + "FastGelu", {rows, row}},
      {ms + "FusedMatMul", {rows, rows}, {{"transB", 1}}},
      {ms + "Gelu", {rows}},
      {ms + "MatMulIntegerToFloat", {bytes, weights, scale, scale}},
      {ms + "MultiHeadAttention", {rows, rows, rows}, {heads}},
      {ms + "QGemm", {bytes, scale, zero, weights, scale, signed_zero}},
      {ms + "QLinearAdd", {bytes, scale, zero, bytes, scale, zero, scale, zero}},
      {ms + "QLinearGlobalAveragePool",
       {noise(image, 1, STEPDOWN_UINT8), scale, zero, scale, zero}},
      {ms + "QLinearMul", {bytes, scale, zero, bytes, scale, zero, scale, zero}},
      {ms + "QuantizeLinear", {rows, scale, zero}},
      {ms + "QuickGelu", {rows}},
      {ms + "SkipLayerNormalization", {rows, rows, row, row}},
      {ms + "SkipSimplifiedLayerNormalization", {rows, rows, row}},
  };
}

}  // namespace stepdown::test
