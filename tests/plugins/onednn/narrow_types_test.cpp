// Quantised and 16-bit models. These run with and without VNNI.

#include <set>

#include "tests/support/sessions.hpp"

namespace stepdown::test {
namespace {

using testing::Contains;
using testing::Each;

Tensor all_of(const Shape& shape, std::int64_t value, Type type) {
  return integers(shape, Shape(element_count(shape), value), type);
}

// The first output, and the kernels that made it.
std::pair<Tensor, std::multiset<std::string>> traced(const ModelWriter& model, const Feeds& feeds) {
  const Session session = open(model.bytes(), only("onednn"));
  session.start_trace();
  const Tensor result = run(session, feeds)[0];
  std::multiset<std::string> kernels;
  const Json trace = Json::parse(session.stop_trace());
  for (const Json& event : trace["traceEvents"]) {
    if (event["cat"] == "kernel") kernels.insert(event["args"]["kernel"]);
  }
  return {result, kernels};
}

// With oneDNN, whose sums are then rescaled, or with the vector kernels.
auto multiplies_integers() { return Contains(testing::AnyOf("rescale", "integer product")); }

TEST(Quantised, TheLargestProductsDoNotSaturate) {
  for (const std::int64_t weight : {127, -128}) {
    for (const bool is_dense : {true, false}) {
      const Shape x = is_dense ? Shape{20, 288} : Shape{1, 32, 9, 9};
      ModelWriter model;
      const auto sums =
          model.node(is_dense ? "MatMulInteger" : "ConvInteger",
                     {model.input("x", x, STEPDOWN_UINT8),
                      model.weight(all_of(is_dense ? Shape{288, 40} : Shape{40, 32, 3, 3}, weight,
                                          STEPDOWN_INT8))});
      model.output(model.node("Cast", {sums}, {{"to", STEPDOWN_FLOAT32}}));
      const auto [result, kernels] = traced(model, {{"x", all_of(x, 255, STEPDOWN_UINT8)}});
      EXPECT_THAT(result.integers(), Each(288 * 255 * weight));
      EXPECT_THAT(kernels, multiplies_integers());
    }
  }
}

TEST(Quantised, AnIntegerResultIsExactBeyondFloat32) {
  ModelWriter model;
  model.output(model.node("MatMulInteger", {model.input("x", {1, 1001}, STEPDOWN_UINT8),
                                            model.weight(all_of({1001, 2}, 255, STEPDOWN_UINT8))}));
  EXPECT_THAT(result_of(model, {{"x", all_of({1, 1001}, 255, STEPDOWN_UINT8)}}).integers(),
              Each(1001 * 255 * 255));
}

TEST(Quantised, LayersBetweenDequantisersAreThoseOfTheRealNumbers) {
  for (unsigned trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(trial);
    const Type x_type = trial % 2 == 0 ? STEPDOWN_UINT8 : STEPDOWN_INT8;
    const Type w_type = trial / 2 % 2 == 0 ? STEPDOWN_UINT8 : STEPDOWN_INT8;
    const int groups = std::array{0, 1, 12}.at(trial / 4 % 3);
    const Shape x = groups == 0 ? Shape{5, 12} : Shape{2, 12, 7, 6};
    const Shape w = groups == 0 ? Shape{12, 12} : Shape{12, 12 / groups, 3, 3};
    const Shape each = trial < 12 ? Shape{12} : Shape{};
    // An Identity hides the pattern, and so gives the plain float32 layer.
    const auto made = [&](bool hides) {
      ModelWriter model;
      const auto real =
          model.node("DequantizeLinear", {model.input("x", x, x_type), model.scalar(0.02),
                                          model.weight(integers({}, {7}, x_type))});
      const auto weights =
          model.node("DequantizeLinear",
                     {model.weight(noise(w, 1, w_type)), model.weight(noise(each, 2)),
                      model.weight(noise(each, 3, w_type))},
                     {{"axis", 0}});
      const std::vector inputs{hides ? model.node("Identity", {real}) : real, weights,
                               model.weight(noise({12}, 4))};
      const auto y =
          groups == 0
              ? model.node("Gemm", inputs, {{"transB", 1}})
              : model.node(
                    "Conv", inputs,
                    {{"group", groups}, {"pads", Shape{1, 2, 0, 1}}, {"strides", Shape{2, 1}}});
      return model.output(model.node("Relu", {y}));
    };
    const Feeds feeds{{"x", noise(x, 5, x_type)}};
    const auto [result, kernels] = traced(made(false), feeds);
    EXPECT_TRUE(close(result, result_of(made(true), feeds, only("reference")), 2e-4));
    EXPECT_THAT(kernels, multiplies_integers());
  }
}

TEST(Halves, AreComputedInFloat32AndRoundedOnce) {
  for (const Type type : {STEPDOWN_FLOAT16, STEPDOWN_BFLOAT16}) {
    ModelWriter model;
    const auto huge = model.node("MatMul", {model.input("x", {1, 2}, type),
                                            model.weight(floats({2, 2}, {512, 0, 1, 0}, type))});
    const auto rest =
        model.node("Sub", {model.node("Mul", {huge, model.weight(floats({}, {0.25}, type))}),
                           model.weight(floats({}, {32768}, type))});
    model.output(model.node("Relu", {rest}));
    const auto [result, kernels] = traced(model, {{"x", floats({1, 2}, {256, 1}, type)}});
    EXPECT_TRUE(close(result, floats({1, 2}, {0.25, 0}, type)));
    EXPECT_EQ(kernels.count("convert"), 2);
  }
}

}  // namespace
}  // namespace stepdown::test
