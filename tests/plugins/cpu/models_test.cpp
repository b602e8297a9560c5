// What holds for each CPU plugin, whichever kernels it chooses.

#include <cmath>

#include "tests/plugins/cpu/backends.hpp"
#include "tests/support/random_models.hpp"

namespace stepdown::test {
namespace {

// Not skipped without vector kernels: oneDNN has others.
class AnyCpuPlugin : public CpuBackendTest {
 protected:
  void SetUp() override {
    if (backend() == "simd") CpuBackendTest::SetUp();
  }
};

INSTANTIATE_TEST_SUITE_P(On, AnyCpuPlugin, testing::Values("onednn", "simd", "simd_avx2"),
                         name_of_backend);

// STEPDOWN_RANDOM_MODELS asks for a longer search.
unsigned model_count(unsigned usually) {
  const char* asked = std::getenv("STEPDOWN_RANDOM_MODELS");
  return asked != nullptr ? static_cast<unsigned>(std::stoul(asked)) : usually;
}

TEST_P(AnyCpuPlugin, RandomNetworksMatchReference) {
  for (unsigned seed = 0; seed < model_count(300); ++seed) {
    SCOPED_TRACE(seed);
    const RandomModel network = random_network(seed);
    Options chosen = options();
    chosen.set("threads", std::to_string(1 + seed % 2));
    // `simd` leaves windows over three axes to `reference`.
    const auto has_three_axes = [](const auto& feed) {
      return feed.second.type().shape.size() == 5;
    };
    if (backend() == "simd" && std::ranges::any_of(network.feeds, has_three_axes))
      chosen.set("strict", "off");
    expect_like_reference(network, chosen);
    if (backend() == "onednn")
      expect_like_reference(network, chosen.set("backend_options", "onednn.kernels=library"));
  }
}

TEST_P(AnyCpuPlugin, RandomOpsOfEveryTypeMatchReference) {
  for (unsigned seed = 0; seed < model_count(1000); ++seed) {
    SCOPED_TRACE(seed);
    expect_like_reference(random_op(seed), options().set("threads", "2"));
  }
}

TEST_P(AnyCpuPlugin, ProductsMatchReferenceHoweverTheyBroadcast) {
  // Three batch axes, each of size 1 or not on either side; with the left factor transposed or not.
  for (int pattern = 0; pattern < 64 * 2 * 2; ++pattern) {
    const auto size = [&](int bit, int full) { return (pattern >> bit & 1) != 0 ? full : 1; };
    const bool transposed = size(6, 2) == 2;
    const std::int64_t rows = size(7, 12);
    const Shape a{size(0, 3), size(1, 2), size(2, 4), transposed ? 6 : rows, transposed ? rows : 6};
    const Shape b{size(3, 3), size(4, 2), size(5, 4), 6, 4};
    ModelWriter model;
    std::string left = model.input("a", a);
    if (transposed) left = model.node("Transpose", {left}, {{"perm", Shape{0, 1, 2, 4, 3}}});
    model.output(model.node("MatMul", {left, model.input("b", b)}));
    const Feeds feeds{{"a", noise(a, 1)}, {"b", noise(b, 2)}};
    ASSERT_TRUE(close(result_of(model, feeds, options().set("threads", "2")),
                      result_of(model, feeds, only("reference"))))
        << shape_text(a) << " by " << shape_text(b);
  }
}

TEST_P(AnyCpuPlugin, ExtremeValuesMatchReference) {
  const double infinity = HUGE_VAL;
  const Tensor x =
      floats({12}, {-infinity, -1e30, -200, -88, -1e-30, 0, 1e-30, 20, 88, 200, 1e30, infinity});
  for (const char* op : {"Relu", "LeakyRelu", "Elu", "Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Erf",
                         "Softplus", "HardSigmoid"}) {
    ModelWriter model;
    model.output(model.node(op, {model.input("x", {12})}));
    const std::vector<double> got = result_of(model, {{"x", x}}, options()).reals();
    const std::vector<double> expected = result_of(model, {{"x", x}}, only("reference")).reals();
    for (std::size_t i = 0; i < got.size(); ++i) {
      EXPECT_THAT(
          got[i],
          testing::NanSensitiveDoubleNear(
              expected[i], 1e-7 + (std::isfinite(expected[i]) ? 1e-5 * std::fabs(expected[i]) : 0)))
          << op << " of " << x.reals()[i];
    }
  }
}

TEST_P(AnyCpuPlugin, TheGlobalAverageOfALargeLayerDoesNotDrift) {
  const Shape shape{1, 2, 1024, 1024};
  ModelWriter model;
  const std::string identity = model.weight(floats({2, 2, 1, 1}, {1, 0, 0, 1}));
  model.output(
      model.node("GlobalAveragePool", {model.node("Conv", {model.input("x", shape), identity})}));
  const Tensor tenths = floats(shape, std::vector(element_count(shape), 0.1));
  EXPECT_THAT(result_of(model, {{"x", tenths}}, options()).reals(),
              testing::Each(testing::DoubleNear(0.1, 1e-6)));
}

TEST_P(AnyCpuPlugin, AMaskOfMinusInfinityGivesExactZeros) {
  ModelWriter model;
  model.output(model.node("Softmax", {model.input("x", {4})}));
  const Tensor x = floats({4}, {1, -HUGE_VAL, 1, -3.4e38});
  EXPECT_THAT(result_of(model, {{"x", x}}, options()).reals(),
              testing::ElementsAre(0.5, 0, 0.5, 0));
}

}  // namespace
}  // namespace stepdown::test
