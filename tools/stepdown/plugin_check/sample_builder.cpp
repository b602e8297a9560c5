#include "tools/stepdown/plugin_check/sample_builder.hpp"

#include <cmath>

#include "core/reference/reference.hpp"
#include "core/self_test/large_samples.hpp"

namespace stepdown::tools::check {
namespace {

// Of evenly spread weights whose sum with this many terms has the variance of one term.
double bound_for_depth(Size depth) { return std::sqrt(3 / static_cast<double>(depth)); }

// The two dense layers have the same weight, which they read in different ways.
constexpr Layer kLayers[] = {{"a dense layer",
                              [](SampleBuilder& b, Size n) {
                                return b.product(b.input({n, 32}), 32);
                              }},
                             {"a transposed dense layer",
                              [](SampleBuilder& b, Size n) {
                                return b.product(b.input({n, 32}), 32, true);
                              }},
                             {"a dense layer on a batch",
                              [](SampleBuilder& b, Size n) {
                                return b.product(b.input({2, n, 32}), 32);
                              }},
                             {"a product of two inputs",
                              [](SampleBuilder& b, Size n) {
                                const Value queries = b.input({2, n, 16});
                                return matmul(queries, b.input({2, 16, n}));
                              }},
                             {"a 3x3 convolution",
                              [](SampleBuilder& b, Size n) {
                                return b.convolution(b.input({1, 16, n, 9}), 16, 3);
                              }},
                             {"a 1x1 convolution",
                              [](SampleBuilder& b, Size n) {
                                return b.convolution(b.input({n, 16, 3, 4}), 8, 1);
                              }},
                             {"a depthwise convolution",
                              [](SampleBuilder& b, Size n) {
                                return b.convolution(b.input({1, 8, 7, n}), 8, 3, 8);
                              }},
                             {"a bias",
                              [](SampleBuilder& b, Size n) {
                                return b.input({n, 96}) + b.weight({96});
                              }},
                             {"a layer norm",
                              [](SampleBuilder& b, Size n) {
                                return b.layer_norm(b.input({n, 96}));
                              }},
                             {"a softmax",
                              [](SampleBuilder& b, Size n) {
                                return along(STEPDOWN_OP_SOFTMAX, b.input({3, n + 1}), 1);
                              }},
                             {"an embedding",
                              [](SampleBuilder& b, Size n) {
                                return gather(b.weight({50, 8}), b.indices({n}, 50), 0);
                              }},
                             {"an activation", [](SampleBuilder& b, Size n) {
                                return apply(STEPDOWN_OP_RELU, b.input({n, 5}));
                              }}};

}  // namespace

SampleBuilder::SampleBuilder(unsigned weight_seed, unsigned input_seed)
    : builder_(core::reference::evaluate),
      weight_random_(2 * weight_seed + 1),
      input_random_(2 * input_seed + 2) {}

Value SampleBuilder::feed(core::Tensor tensor) {
  return builder_.input(inputs_.emplace_back(std::move(tensor)).type());
}

Value SampleBuilder::input(Shape shape, double bound) {
  return feed(
      core::random_tensor({STEPDOWN_FLOAT32, std::move(shape)}, -bound, bound, input_random_));
}

Value SampleBuilder::indices(Shape shape, Size rows) {
  const auto bound = static_cast<double>(rows);
  return feed(
      core::random_tensor({STEPDOWN_INT64, std::move(shape)}, -bound, bound, input_random_));
}

Value SampleBuilder::weight(Shape shape, double bound) {
  core::Tensor values =
      core::random_tensor({STEPDOWN_FLOAT32, std::move(shape)}, -bound, bound, weight_random_);
  return feeds_weights_ ? feed(std::move(values)) : builder_.constant(std::move(values));
}

Value SampleBuilder::product(Value x, Size columns, bool is_transposed) {
  const Size depth = x.shape().back();
  const Shape shape = is_transposed ? Shape{columns, depth} : Shape{depth, columns};
  return matmul(x, weight(shape, bound_for_depth(depth)), false, is_transposed);
}

Value SampleBuilder::convolution(Value x, Size channels, Size kernel, Size groups) {
  const Size inputs = x.shape()[1] / groups;
  const Value filters =
      weight({channels, inputs, kernel, kernel}, bound_for_depth(inputs * kernel * kernel));
  const Value bias = weight({channels});
  core::Attributes attributes = core::convolution_padded_by(kernel / 2);
  attributes.set({STEPDOWN_ATTR_GROUPS, {groups}});
  return builder_.emit(STEPDOWN_OP_CONV, {x, filters, bias}, attributes);
}

Value SampleBuilder::layer_norm(Value x) {
  const Value scale = weight({x.shape().back()});
  const Value shift = weight({x.shape().back()});
  return core::layer_norm(x, scale, shift, 1e-2);
}

core::Sample SampleBuilder::finish(const std::vector<Value>& outputs) {
  return core::without_unread_inputs({builder_.finish(outputs), std::move(inputs_), {}});
}

Value pooled(core::Op op, Value x) {
  core::Attributes attributes{{STEPDOWN_ATTR_KERNEL, {3, 3}},
                              {STEPDOWN_ATTR_STRIDES, {1, 1}},
                              {STEPDOWN_ATTR_DILATIONS, {1, 1}},
                              {STEPDOWN_ATTR_PADS_BEFORE, {1, 1}},
                              {STEPDOWN_ATTR_PADS_AFTER, {1, 1}}};
  if (op == STEPDOWN_OP_AVERAGE_POOL) attributes.set({STEPDOWN_ATTR_COUNT_PADS, {0}});
  return x.builder().emit(op, {x}, attributes);
}

core::Sample Layer::sample(Size size, unsigned weight_seed) const {
  SampleBuilder builder(weight_seed, static_cast<unsigned>(size));
  return builder.finish({make(builder, size)});
}

std::span<const Layer> common_layers() { return kLayers; }

bool is_elementwise(core::Op op) {
  const bool is_activation = op >= STEPDOWN_OP_GELU && op <= STEPDOWN_OP_HARD_SWISH;
  return op <= STEPDOWN_OP_WHERE || is_activation || op == STEPDOWN_OP_ATAN;
}

}  // namespace stepdown::tools::check
