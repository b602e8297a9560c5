#include "core/self_test/network_sample.hpp"

#include "core/graph/algebra.hpp"
#include "core/reference/reference.hpp"
#include "core/self_test/large_samples.hpp"

namespace stepdown::core {

Graph small_network(Type type) {
  constexpr std::int64_t kChannels = 8;
  constexpr std::int64_t kSide = 4;
  constexpr std::int64_t kPixels = kSide * kSide;
  constexpr std::int64_t kHidden = 24;
  Builder builder(reference::evaluate);
  std::minstd_rand random(type);
  const auto weight = [&](Shape shape) {
    return builder.constant(random_tensor({type, std::move(shape)}, -0.25, 0.25, random));
  };
  const auto dense = [&](Value x, std::int64_t columns) {
    const Value product = matmul(x, weight({x.shape().back(), columns}));
    return product + weight({columns});
  };

  const Value image = builder.input({type, {1, kChannels, kSide, kSide}});
  const Value filters = weight({kChannels, kChannels, 3, 3});
  const Value features = builder.emit(STEPDOWN_OP_CONV, {image, filters, weight({kChannels})},
                                      convolution_padded_by(1));
  const Value rows = reshape(apply(STEPDOWN_OP_RELU, features), {kChannels, kPixels});
  const Value hidden = apply(STEPDOWN_OP_RELU, dense(rows, kHidden));
  const Value sum = dense(hidden, kPixels) + rows;
  return builder.finish({dense(sum, kHidden)});
}

Sample sample_of(const Graph& network, unsigned draw) {
  Sample sample{.graph = network, .inputs = {}, .expected = {}};
  std::minstd_rand random(draw + 1);
  for (const NodeId input : network.inputs)
    sample.inputs.push_back(random_tensor(network.nodes[input].type, -2, 2, random));
  sample.compute_expected();
  return sample;
}

}  // namespace stepdown::core
