// Random ops. Their numbers depend only on the seed, the node and the run, so a run that steps down
// draws the same ones.

#include <algorithm>
#include <bit>
#include <numbers>

#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

// Strictly between 0 and 1.
Value uniform(const Context& in, const Shape& shape, Size stream = 0) {
  check_size(shape);
  Builder& builder = in.builder();
  const auto word = [&](std::uint64_t bits) {
    return builder.constant(Tensor({STEPDOWN_UINT64, {}}, &bits));
  };
  const bool is_seeded = std::ranges::count(in.node().attributes, "seed", &Attribute::name) > 0;
  const double seed = in.node().op_type == "Dropout" ? static_cast<double>(in.integer("seed", 0))
                                                     : in.real("seed", 0);
  const std::string& name = in.node().name;
  const Value run = as_scalar(slice_axis(in.inputs().back(), 0, is_seeded ? 0 : 1, 1));
  const Value start =
      run * word(0x9e37'79b9'7f4a'7c15) +
      word(hash_bytes(name.data(), name.size(), std::bit_cast<std::uint64_t>(seed) + stream));
  return builder.emit(STEPDOWN_OP_RANDOM, {start}, {}, {STEPDOWN_FLOAT32, shape});
}

// Of its input if it has one, unless its attributes say otherwise.
TensorType wanted(const Context& in) {
  if (in.inputs().size() == 1)
    return {element_type(in.integer("dtype", STEPDOWN_FLOAT32)), in.list("shape")};
  return {element_type(in.integer("dtype", in[0].type())), in[0].shape()};
}

Results evenly(const Context& in) {
  const TensorType type = wanted(in);
  const double low = in.real("low", 0);
  return {cast(uniform(in, type.shape) * (in.real("high", 1) - low) + low, type.type)};
}

// By Box and Muller's transform.
Results normally(const Context& in) {
  const TensorType type = wanted(in);
  const Value radius = power(apply(STEPDOWN_OP_LOG, uniform(in, type.shape)) * -2, 0.5);
  const Value normal =
      radius * apply(STEPDOWN_OP_COS, uniform(in, type.shape, 1) * (2 * std::numbers::pi));
  return {cast(normal * in.real("scale", 1) + in.real("mean", 0), type.type)};
}

Results toss(const Context& in) {
  const Value probabilities = in[0];
  return {cast(less(uniform(in, probabilities.shape()), cast(probabilities, STEPDOWN_FLOAT32)),
               wanted(in).type)};
}

// The largest score wins, once Gumbel's noise is added.
Results choose(const Context& in) {
  const Value log_probabilities = in[0];
  require_rank(log_probabilities, 2, 2);
  const Shape shape{log_probabilities.shape()[0], in.integer("sample_size", 1)};
  const Value noise = apply(
      STEPDOWN_OP_LOG,
      apply(STEPDOWN_OP_LOG, uniform(in, {shape[0], shape[1], log_probabilities.shape()[1]})) * -1);
  const Value winners = along(STEPDOWN_OP_ARG_MAX,
                              unsqueezed(cast(log_probabilities, STEPDOWN_FLOAT32), 1) - noise, 2);
  return {cast(reshape(winners, shape), element_type(in.integer("dtype", STEPDOWN_INT32)))};
}

Results dropout(const Context& in) {
  const Value x = in[0];
  const Value given_ratio = in[1];
  const Value is_training = in[2];

  const Type mask = in.opset() < 10 ? x.type() : STEPDOWN_BOOL;
  if (!is_training || in.one_integer(is_training) == 0)
    return {x, in.wants_output(1) ? filled(in.builder(), {mask, x.shape()}, 1) : Value()};
  const double ratio = given_ratio ? in.one_real(given_ratio) : 0.5;
  const Value kept = less(in.builder().scalar(STEPDOWN_FLOAT32, ratio), uniform(in, x.shape()));
  const Value wide = widened(x);
  return {cast(wide * (cast(kept, wide.type()) * (1 / (1 - ratio))), x.type()), kept};
}

constexpr Operator kRandomOperators[] = {
    {"Bernoulli", 1, 1, "dtype seed", toss, Need::kDraw},
    {"Dropout", 1, 3, "ratio seed", dropout, Need::kDraw},
    {"Multinomial", 1, 1, "dtype sample_size seed", choose, Need::kDraw},
    {"RandomNormal", 0, 0, "dtype mean scale seed shape", normally, Need::kDraw},
    {"RandomNormalLike", 1, 1, "dtype mean scale seed", normally, Need::kDraw},
    {"RandomUniform", 0, 0, "dtype high low seed shape", evenly, Need::kDraw},
    {"RandomUniformLike", 1, 1, "dtype high low seed", evenly, Need::kDraw},
};

}  // namespace

std::span<const Operator> random_operators() { return kRandomOperators; }

}  // namespace stepdown::core::onnx
