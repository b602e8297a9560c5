#include "core/onnx/quantised.hpp"

#include <algorithm>

#include "core/base/errors.hpp"

namespace stepdown::core::onnx {
namespace {

constexpr std::size_t kFirstLinked = 3;
constexpr const char* kWeightsAxis = "axis of weights";

bool is_byte(Type type) { return type == STEPDOWN_UINT8 || type == STEPDOWN_INT8; }
bool is_single(Value x) { return !x || x.count() == 1; }

Value scalar_or(Value given, Value like, Type type, double otherwise) {
  return given ? cast(as_scalar(given), type) : like.builder().scalar(type, otherwise);
}

// A scale or zero point, shaped to broadcast against the values.
Value spread(Value given, const Quantised& x, Type type) {
  given = cast(given, type);
  if (given.count() == 1) return as_scalar(given);
  if (x.block == 0 && given.rank() > 1) return given;
  const std::size_t axis = resolve_axis(x.axis, x.values.rank());
  const Size size = x.values.shape()[axis];
  if (x.block != 0) {
    require_rank(given, x.values.rank(), x.values.rank());
    return gather(given,
                  iota(given.builder(), size) /
                      integer(given.builder(), within(x.block, 1, kMaxElements, "block_size")),
                  axis);
  }
  Shape shape(x.values.rank() - axis, 1);
  shape[0] = size;
  return reshape(given, shape);
}

Value zero_in(const Quantised& x, Type type) {
  if (x.zero && x.zero.type() != x.values.type())
    fail_invalid("A zero point is not of its tensor's type.");
  return shifted(x.zero ? x.zero : scalar_like(x.values, 0), type);
}

bool suits(const Quantised& x, const Quantised& w, std::size_t channel_axis) {
  const auto is_per_channel = [&](Value given) {
    return is_single(given) || (given.shape() == Shape{w.values.shape()[channel_axis]} &&
                                resolve_axis(w.axis, w.values.rank()) == channel_axis);
  };
  return is_byte(x.values.type()) && is_byte(w.values.type()) && is_single(x.scale) &&
         is_single(x.zero) && is_per_channel(w.scale) && is_per_channel(w.zero) &&
         !x.values.is_empty() && !w.values.is_empty();
}

// The integer ops want weights without a zero point, so its share is taken off afterwards.
Value integer_layer(Op op, const Quantised& x, const Quantised& w, Value bias,
                    const Attributes& attributes) {
  Builder& builder = x.values.builder();
  const bool is_dense = op == STEPDOWN_OP_QUANTIZED_MATMUL;
  const Size channels = w.values.shape()[is_dense ? 1 : 0];
  const auto each = [&](Value given) {
    return expand(reshape(cast(given, STEPDOWN_FLOAT32), {given.count()}), {channels});
  };
  const Value scale = each(w.scale ? w.scale : builder.scalar(STEPDOWN_FLOAT32, 1)) *
                      scalar_or(x.scale, x.values, STEPDOWN_FLOAT32, 1);
  const Value bytes = shifted(x.values, STEPDOWN_UINT8);
  const Value zero = as_scalar(zero_in(x, STEPDOWN_UINT8));
  const auto layer = [&](Value weights, Value factors, Value addends) {
    return builder.emit(op,
                        {bytes, weights, zero, factors,
                         addends ? addends : filled(builder, factors.node().type, 0)},
                        attributes);
  };
  if (bias) require_shape(bias, {channels}, "Its bias");
  const Value sums = layer(shifted(w.values, STEPDOWN_INT8), scale, bias);
  const Value offsets = each(zero_in(w, STEPDOWN_INT8));
  if (is_all(offsets, 0)) return sums;
  if (!is_dense)
    return sums - layer(filled(builder, {STEPDOWN_INT8, w.values.shape()}, 1), scale * offsets, {});
  const Value ones = filled(builder, {STEPDOWN_INT8, {w.values.shape()[0], 1}}, 1);
  return sums - layer(ones, filled(builder, {STEPDOWN_FLOAT32, {1}}, 1), {}) * (scale * offsets);
}

// With the rank of the values. Empty unless it broadcasts to them, and is the same along `depth`.
Value zero_of_matrix(const Quantised& x, Size depth) {
  const Type type = x.values.type();
  const std::size_t rank = x.values.rank();
  if (!is_byte(type) || rank < 2 || x.values.is_empty()) return {};
  if (x.zero && (x.zero.type() != type || x.zero.rank() > rank)) return {};
  const Value zero = x.zero ? spread(x.zero, x, type) : scalar_like(x.values, 0);
  Shape shape = zero.shape();
  shape.insert(shape.begin(), rank - shape.size(), 1);
  const bool broadcasts = broadcast_shapes(shape, x.values.shape()) == x.values.shape();
  return broadcasts && shape.end()[depth] == 1 ? reshape(zero, shape) : Value();
}

const Attribute* attribute_of(const Node& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
  return found != node.attributes.end() ? &*found : nullptr;
}

// The layer's input and its weights, as they were before their DequantizeLinear nodes.
std::optional<std::array<Quantised, 2>> linked(const Context& in) {
  const Value x = in[0];
  const Value weights = in[1];
  if (!in[kFirstLinked] || x.type() != STEPDOWN_FLOAT32 || weights.type() != STEPDOWN_FLOAT32)
    return std::nullopt;
  const auto from = [&](std::size_t first) {
    return Quantised{.values = in[first],
                     .scale = in[first + 1],
                     .zero = in[first + 2],
                     .axis = in.integer(kWeightsAxis, 1)};
  };
  return std::array{from(kFirstLinked), from(kFirstLinked + 3)};
}

}  // namespace

Value shifted(Value x, Type type) {
  if (x.type() == type) return x;
  return cast(cast(x, STEPDOWN_UINT8) + 128, type);
}

Value dequantise(const Quantised& x, Type type) {
  Builder& builder = x.values.builder();
  if (is_byte(x.values.type()) && is_single(x.scale) && is_single(x.zero) &&
      type != STEPDOWN_FLOAT64 && !x.values.is_constant()) {
    return cast(builder.emit(STEPDOWN_OP_DEQUANTIZE,
                             {x.values, scalar_or(x.scale, x.values, STEPDOWN_FLOAT32, 1),
                              as_scalar(zero_in(x, x.values.type()))}),
                type);
  }
  const Type wide = type == STEPDOWN_FLOAT64 ? type : STEPDOWN_FLOAT32;
  Value real = cast(x.values, wide);
  if (x.zero) real = real - spread(x.zero, x, wide);
  return cast(expand(x.scale ? real * spread(x.scale, x, wide) : real, x.values.shape()), type);
}

Value quantise(const Quantised& to, Type type) {
  if (is_float(type)) fail_unsupported("It quantises to a floating-point type.", type_name(type));
  const Value x = cast(to.values, STEPDOWN_FLOAT32);
  if (is_byte(type) && is_single(to.scale) && is_single(to.zero)) {
    return x.builder().emit(STEPDOWN_OP_QUANTIZE, {x, scalar_or(to.scale, x, STEPDOWN_FLOAT32, 1),
                                                   scalar_or(to.zero, x, type, 0)});
  }
  const Value steps = apply(STEPDOWN_OP_ROUND, x / spread(to.scale, to, x.type()));
  return cast(expand(to.zero ? steps + spread(to.zero, to, x.type()) : steps, x.shape()), type);
}

Value requantised(Value real, Value scale, Value zero, const Quantised& like) {
  if (!scale) fail_invalid("It lacks a scale.");
  return quantise({real, scale, zero}, zero ? zero.type() : like.values.type());
}

Quantised quantise_dynamically(Value x) {
  Builder& builder = x.builder();
  const Value parameters =
      x.is_empty() ? builder.constant(Tensor::of({STEPDOWN_FLOAT32, {2}}, Shape{1, 0}))
                   : apply(STEPDOWN_OP_QUANTIZATION_PARAMETERS, cast(x, STEPDOWN_FLOAT32));
  const auto parameter = [&](Size which) { return as_scalar(slice_axis(parameters, 0, which, 1)); };
  Quantised made{x, parameter(0), cast(parameter(1), STEPDOWN_UINT8)};
  made.values = quantise(made, STEPDOWN_UINT8);
  return made;
}

Value multiply(const Quantised& a, const Quantised& b) {
  if (a.values.rank() >= 2 && b.values.rank() == 2 && suits(a, b, 1))
    return integer_layer(STEPDOWN_OP_QUANTIZED_MATMUL, a, b, {}, {});
  return multiply(dequantise(a), dequantise(b));
}

Value integer_product_of_matrices(const Quantised& a, const Quantised& b) {
  const Value a_zero = zero_of_matrix(a, kColumns);
  const Value b_zero = zero_of_matrix(b, kRows);
  if (!a_zero || !b_zero) return {};
  return a_zero.builder().emit(STEPDOWN_OP_INTEGER_MATMUL, {a.values, b.values, a_zero, b_zero});
}

Value convolve(const Quantised& x, const Quantised& w, Value bias, const Attributes& attributes) {
  if (suits(x, w, 0)) return integer_layer(STEPDOWN_OP_QUANTIZED_CONV, x, w, bias, attributes);
  Results inputs{dequantise(x), dequantise(w)};
  if (bias) inputs.push_back(bias);
  return x.values.builder().emit(STEPDOWN_OP_CONV, inputs, attributes);
}

void link_quantised(Model& model, const std::vector<Node*>& nodes) {
  std::vector<const Node*> dequantisers(model.names.size());
  std::vector<bool> is_wanted_exactly(model.names.size(), false);
  for (const Port& output : model.outputs) is_wanted_exactly[output.slot] = true;
  for (const Node& node : model.nodes) {
    if (node.is_built_in("DequantizeLinear") && node.outputs.size() == 1 &&
        node.outputs[0] != kOmitted && attribute_of(node, "block_size") == nullptr) {
      dequantisers[node.outputs[0]] = &node;
    }
    const Attribute* to = node.is_built_in("Cast") ? attribute_of(node, "to") : nullptr;
    const Size* type = to != nullptr ? std::get_if<Size>(&to->value) : nullptr;
    for (const Slot slot : node.inputs) {
      if (slot != kOmitted && (type == nullptr || *type != STEPDOWN_FLOAT32))
        is_wanted_exactly[slot] = true;
    }
  }
  for (Node* node : nodes) {
    const std::string_view op = node->translator->name;
    if ((op == "MatMulInteger" || op == "ConvInteger") && node->outputs.size() == 1 &&
        node->outputs[0] != kOmitted && !is_wanted_exactly[node->outputs[0]]) {
      node->attributes.push_back({kAsFloat, Size{1}});
    }
    if (op != "Conv" && op != "Gemm" && op != "MatMul") continue;
    const std::array sources{dequantisers[node->inputs[0]], dequantisers[node->inputs[1]]};
    if (sources[0] == nullptr || sources[1] == nullptr) continue;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      node->inputs.resize(kFirstLinked + 3 * i, kOmitted);
      node->inputs.insert(node->inputs.end(), sources.at(i)->inputs.begin(),
                          sources.at(i)->inputs.end());
    }
    if (const Attribute* axis = attribute_of(*sources[1], "axis"))
      node->attributes.push_back({kWeightsAxis, axis->value});
  }
}

Value quantised_layer(const Context& in, bool transposed) {
  auto operands = linked(in);
  if (!operands) return {};
  auto& [x, w] = *operands;
  const Value left = in[0];
  const Value right = in[1];
  if (left.rank() < 2 || right.rank() != 2) return {};
  if (!suits(x, w, transposed ? 0 : 1)) return {};
  if (transposed) w = {transpose(w.values, {1, 0}), w.scale, w.zero};
  return multiply(x, w);
}

Value quantised_convolution(const Context& in, const Attributes& attributes) {
  const auto operands = linked(in);
  if (!operands) return {};
  const auto& [x, w] = *operands;
  const Value bias = in[2];
  if (!suits(x, w, 0) || (bias && bias.type() != STEPDOWN_FLOAT32)) return {};
  return convolve(x, w, bias, attributes);
}

}  // namespace stepdown::core::onnx
