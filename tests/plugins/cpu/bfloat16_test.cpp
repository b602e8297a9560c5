// `precision=fast` on the CPU: with the CPU's own instructions where it has them, and otherwise
// emulated.

#include "plugins/cpu/lowering/bfloat16.hpp"

#include <bit>
#include <cmath>

#include "common/numbers.hpp"
#include "tests/plugins/cpu/backends.hpp"
#include "tests/support/architectures.hpp"
#include "tests/training/cases.hpp"

namespace stepdown::test {
namespace {

class FastProducts : public CpuBackendTest {
 protected:
  static Options native_if_any() {
    Options chosen = options();
    chosen.set("precision", "fast");
    return chosen;
  }

  static bool has_instructions() {
    const Json device = backend_in(Json::parse(backends(options())), backend())["devices"][0];
    return GetParam() != "simd_avx2" && device["fast_format"] == "bfloat16";
  }

  static Options fast() {
    Options chosen = native_if_any();
    if (!has_instructions()) chosen.set("backend_options", backend() + ".bfloat16=emulated");
    return chosen;
  }

  static int count_rounded_nodes(const std::string& report) {
    const Json parsed = Json::parse(report);
    const auto is_rounded = [](const Json& entry) { return entry["fast_format"] == "bfloat16"; };
    return static_cast<int>(std::ranges::count_if(parsed["placement"], is_rounded));
  }

  static Tensor rounded(const Tensor& tensor) {
    std::vector<double> values = tensor.reals();
    for (double& value : values) value = plugin::BFloat16::from(value).value();
    return floats(tensor.type().shape, values);
  }

  // `build` makes a model of one layer from its two factors. Rounding them beforehand must be all
  // that differs from `reference`, which is a far closer test than the promised 2e-2.
  template <class Build>
  static void expect_rounded_factors(const Shape& x_shape, const Shape& w_shape, bool is_constant,
                                     const Build& build) {
    SCOPED_TRACE(shape_text(x_shape) + " by " + shape_text(w_shape));
    const auto compute = [&](const Tensor& x, const Tensor& w, const Options& chosen) {
      ModelWriter model;
      Feeds feeds{{"x", x}};
      if (!is_constant) feeds.emplace_back("w", w);
      const std::string left = model.input("x", x_shape);
      model.output(build(model, left, is_constant ? model.weight(w) : model.input("w", w_shape)));
      const Session session = open(model.bytes(), chosen);
      const Tensor result = run(session, feeds)[0];
      return std::pair(result, count_rounded_nodes(session.report()));
    };
    const Tensor x = noise(x_shape, 1);
    const Tensor w = noise(w_shape, 2);
    const Tensor expected = compute(rounded(x), rounded(w), only("reference")).first;
    for (const char* threads : {"1", "3"}) {
      const auto [result, rounded_nodes] = compute(x, w, fast().set("threads", threads));
      EXPECT_TRUE(close(result, expected, 2e-5));
      EXPECT_GE(rounded_nodes, 1);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(On, FastProducts, testing::Values("onednn", "simd", "simd_avx2"),
                         name_of_backend);

TEST_P(FastProducts, DenseLayersOfEveryTileAndOfSeveralPassesAndBlocks) {
  const std::vector<Shape> sizes{{1, 17, 16},   {1, 2401, 300}, {2, 16, 17},   {3, 33, 40},
                                 {4, 64, 50},   {5, 31, 64},    {7, 129, 67},  {8, 32, 20},
                                 {6, 2500, 33}, {400, 65, 24},  {40, 200, 400}};
  for (const Shape& size : sizes) {
    const std::int64_t rows = size[0];
    const std::int64_t depth = size[1];
    const std::int64_t columns = size[2];
    expect_rounded_factors({rows, depth}, {depth, columns}, true,
                           [&](ModelWriter& model, const std::string& x, const std::string& w) {
                             const std::string product = model.node("MatMul", {x, w});
                             const std::string biased =
                                 model.node("Add", {product, model.weight(noise({columns}, 3))});
                             const std::string residual = model.weight(noise({rows, columns}, 4));
                             return model.node("Relu", {model.node("Add", {biased, residual})});
                           });
  }
}

TEST_P(FastProducts, BatchedAndTransposedProductsOfTwoInputs) {
  const auto product = [](ModelWriter& model, const std::string& x, const std::string& w) {
    return model.node("MatMul", {x, w});
  };
  expect_rounded_factors({2, 3, 30, 67}, {3, 67, 70}, false, product);
  expect_rounded_factors({9, 19}, {4, 19, 16}, false, product);
  expect_rounded_factors({131, 5}, {21, 131}, false,
                         [](ModelWriter& model, const std::string& x, const std::string& w) {
                           return model.node("Gemm", {x, w}, {{"transA", 1}, {"transB", 1}});
                         });
}

TEST_P(FastProducts, ConvolutionsWhoseRunsStartInTheMiddleOfAPair) {
  const auto check = [](const Shape& x_shape, const Shape& w_shape,
                        const std::vector<NodeAttribute>& attributes) {
    expect_rounded_factors(x_shape, w_shape, true,
                           [&](ModelWriter& model, const std::string& x, const std::string& w) {
                             const std::string bias = model.weight(noise({w_shape[0]}, 3));
                             return model.node("Conv", {x, w, bias}, attributes);
                           });
  };
  check({2, 3, 23, 21}, {16, 3, 7, 7}, {{"strides", Shape{2, 2}}, {"pads", Shape{3, 3, 3, 3}}});
  check({1, 17, 9, 8}, {19, 17, 3, 3}, {{"dilations", Shape{2, 2}}, {"pads", Shape{1, 2, 0, 1}}});
  check({1, 34, 6, 7}, {40, 17, 3, 2}, {{"group", 2}});
  check({1, 32, 45, 44}, {24, 32, 1, 1}, {{"strides", Shape{2, 2}}});
  check({3, 7, 50}, {18, 7, 5}, {});
  check({1, 32, 10, 10}, {32, 32, 3, 3}, {{"pads", Shape{1, 1, 1, 1}}});  // Not Winograd's.
}

TEST_P(FastProducts, LayersThatWouldNotGainStayExactAndAreReportedSo) {
  ModelWriter model;
  const std::string image = model.input("x", {1, 64, 30, 30});
  const std::string winograd = model.node("Conv", {image, model.weight(noise({64, 64, 3, 3}, 2))});
  const std::string narrow = model.node("Conv", {winograd, model.weight(noise({8, 64, 1, 1}, 3))});
  model.output(model.node("Conv", {narrow, model.weight(noise({32, 8, 1, 1}, 4))}));
  const Feeds feeds{{"x", noise({1, 64, 30, 30}, 1)}};
  const Session session = open(model.bytes(), fast());
  EXPECT_EQ(run(session, feeds)[0].reals(), result_of(model, feeds, options()).reals());
  EXPECT_EQ(count_rounded_nodes(session.report()), 0);
}

// Each row has one term that isn't 0, and each weight is 1.
TEST_P(FastProducts, RoundToNearestEvenAndKeepNanAndInfinity) {
  const std::vector<std::pair<std::uint32_t, double>> cases{
      {0x4380'8000, 256},                            // 257 is a tie.
      {0x4380'8001, 258},                            // Just over it.
      {0x4381'8000, 260},                            // 259 is a tie.
      {0x7f80'0000, INFINITY},                       //
      {0xff80'0000, -INFINITY}, {0x7f80'0001, NAN},  // Cut short, it would be an infinity.
      {0x7fff'ffff, NAN},                            // Rounded up, it would be -0.
      {0xffff'ffff, NAN}};                           // And this 0.
  const std::int64_t count = std::ssize(cases);
  const Tensor special = floats({count, 17}, std::vector(count * 17, 0.0));
  for (std::int64_t i = 0; i < count; ++i)
    std::memcpy(special.data() + (i * 17 + 16 - i) * sizeof(float), &cases[i].first, sizeof(float));
  const Tensor ones = floats({16, 17}, std::vector(16 * 17, 1.0));

  // As the left factor, and then twice over as the right one, to have enough columns.
  ModelWriter model;
  const std::string x = model.input("special", {count, 17});
  const std::string w = model.input("ones", {16, 17});
  model.output(model.node("Gemm", {x, w}, {{"transB", 1}}));
  model.output(
      model.node("Gemm", {w, model.node("Concat", {x, x}, {{"axis", 0}})}, {{"transB", 1}}));
  const auto results = run(open(model.bytes(), fast()), {{"special", special}, {"ones", ones}});
  for (std::int64_t i = 0; i < count; ++i) {
    const auto is_expected = testing::NanSensitiveDoubleEq(cases[i].second);
    EXPECT_THAT(results[0].reals()[i * 16], is_expected) << i;
    EXPECT_THAT(results[1].reals()[i], is_expected) << i;
  }
}

TEST_P(FastProducts, WholeNetworksStayWithinThePromise) {
  for (const char* name : kArchitectures) {
    const Network network = architecture(name, STEPDOWN_FLOAT32, 1, true);
    const Tensor exact = run(open(network.bytes, options()), network.feeds)[0];
    const Tensor result = run(open(network.bytes, fast()), network.feeds)[0];
    EXPECT_TRUE(close(result, exact, 2e-2)) << name;
    EXPECT_NE(result.reals(), exact.reals()) << name;
  }
}

TEST_P(FastProducts, NothingChangesWithoutTheOptionOrTheInstructions) {
  const Network network = architecture("LeNet", STEPDOWN_FLOAT32, 2, true);
  const auto result_with = [&](const Options& chosen) {
    return run(open(network.bytes, chosen), network.feeds)[0].reals();
  };
  const std::vector<double> exact = result_with(options());
  EXPECT_EQ(result_with(fast().set("precision", "exact")), exact);
  EXPECT_EQ(result_with(native_if_any()) != exact, has_instructions());
}

// From weights of 0, one step on the mean squared error of 32 by 16 outputs gives 2 x't / 512.
TEST_P(FastProducts, AStepOfTrainingRoundsTheFactorsOfItsGradient) {
  ModelWriter model;
  const std::string w = model.weight(floats({20, 16}, std::vector(20 * 16, 0.0)));
  const std::string bytes =
      model.output(model.node("MatMul", {model.input("x", {32, 20}), w})).bytes();
  Trainer trainer(std::as_bytes(std::span(bytes)),
                  {.loss = "mse", .optimizer = "sgd", .learning_rate = 256}, fast());
  const Tensor x = noise({32, 20}, 1);
  const Tensor targets = noise({32, 16}, 2);
  trainer.step({view(x)}, view(targets));

  const std::vector<double> left = rounded(x).reals();
  const std::vector<double> right = rounded(targets).reals();
  std::vector<double> expected(20 * 16);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    for (std::size_t row = 0; row < 32; ++row)
      expected[i] += left[row * 20 + i / 16] * right[row * 16 + i % 16];
  }
  EXPECT_TRUE(close(weights_of(trainer).at(w), floats({20, 16}, expected)));
  EXPECT_GE(count_rounded_nodes(trainer.report()), 1);
}

TEST_P(FastProducts, TheOptionsValueIsChecked) {
  Options wrong = options();
  wrong.set("backend_options", backend() + ".bfloat16=on");
  const Reason refused = failure_of([&] { const Session session(demo_file("lenet.onnx"), wrong); });
  EXPECT_EQ(refused.required, "native or emulated");
}

TEST_P(FastProducts, TheKnownProductCatchesRowsThatAreNotRounded) {
  const cpu::InstructionSet set = cpu::widest_instruction_set();
  cpu::VectorKernels kernels = *cpu::vector_kernels(set);
  cpu::Bfloat16Kernels truncating = *cpu::emulated_bfloat16_kernels(set);
  kernels.bfloat16 = &truncating;
  EXPECT_NO_THROW(cpu::check_bfloat16(kernels));

  truncating.round_rows = [](std::span<const float* const> rows,
                             std::span<const cpu::Segment> segments, float* pairs, cpu::Size) {
    std::vector<std::uint16_t> halves(segments[0].length);
    for (std::size_t k = 0; k < halves.size(); ++k)
      halves[k] = static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(rows[0][k]) >> 16);
    std::memcpy(pairs, halves.data(), halves.size() * sizeof halves[0]);
  };
  EXPECT_THROW(cpu::check_bfloat16(kernels), plugin::Failure);
}

}  // namespace
}  // namespace stepdown::test
