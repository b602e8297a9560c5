// Writing float32 samples of a given size, as layers of a network.
#pragma once

#include "core/graph/algebra.hpp"
#include "core/self_test/sample.hpp"

namespace stepdown::tools::check {

using core::Value;
using Size = std::int64_t;

class SampleBuilder {
 public:
  // The same seed gives the same numbers. So two samples that ask for weights of the same shapes
  // with one seed share their constants, as the plans of one model do.
  SampleBuilder(unsigned weight_seed, unsigned input_seed);

  // From now on a weight is an input, as it is in training.
  void feed_weights() { feeds_weights_ = true; }

  Value input(Shape shape, double bound = 2);
  Value indices(Shape shape, Size rows);
  Value weight(Shape shape, double bound = 1);

  // These keep their results about as large as x.
  Value product(Value x, Size columns, bool is_transposed = false);
  // With a bias, and padded to keep the image's size.
  Value convolution(Value x, Size channels, Size kernel, Size groups = 1);
  Value layer_norm(Value x);

  [[nodiscard]] const core::Graph& graph() { return builder_.graph(); }
  // Without `expected`. Inputs that the outputs don't need are left out.
  core::Sample finish(const std::vector<Value>& outputs);

 private:
  Value feed(core::Tensor tensor);

  core::Builder builder_;
  std::minstd_rand weight_random_;
  std::minstd_rand input_random_;
  std::vector<core::Tensor> inputs_;
  bool feeds_weights_ = false;
};

// A window of 3x3 that keeps the image's size.
Value pooled(core::Op op, Value x);

// The commonest layers of real models, each with a size that changes from call to call.
struct Layer {
  const char* name;
  Value (*make)(SampleBuilder& builder, Size size);

  [[nodiscard]] core::Sample sample(Size size, unsigned weight_seed = 1) const;
};

std::span<const Layer> common_layers();

// Whether each result depends only on the operands' elements at the same position.
bool is_elementwise(core::Op op);

}  // namespace stepdown::tools::check
