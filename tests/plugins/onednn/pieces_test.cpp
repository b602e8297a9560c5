// Layers that are cut into pieces for several threads give what `reference` gives for the whole.
// Each has enough work to be cut.

#include <random>

#include "tests/training/cases.hpp"

namespace stepdown::test {
namespace {

class Pieces : public testing::Test {
 protected:
  std::int64_t one_of(std::initializer_list<int> choices) {
    return choices.begin()[random() % choices.size()];
  }

  Tensor any(const Shape& shape, Type type = STEPDOWN_FLOAT32) {
    return noise(shape, static_cast<unsigned>(random()), type);
  }

  static Options on_threads(const char* threads) {
    return std::move(
        only("onednn").set("threads", threads).set("backend_options", "onednn.kernels=library"));
  }

  static void check(const ModelWriter& model, const Feeds& feeds) {
    const Tensor expected = result_of(model, feeds, only("reference"));
    for (const char* threads : {"2", "5"})
      EXPECT_TRUE(close(result_of(model, feeds, on_threads(threads)), expected, 1e-4)) << threads;
  }

  std::mt19937 random{3};
};

TEST_F(Pieces, ConvolutionsByImagesAndByBandsOfRows) {
  for (int round = 0; round < 24; ++round) {
    SCOPED_TRACE(round);
    const bool is_transposed = round % 2 == 1;
    const std::int64_t groups = one_of({1, 2});
    const std::int64_t height = one_of({1, 2, 3, 5});
    const std::int64_t most_padding = is_transposed ? 1 : 4;
    ModelWriter model;
    const Tensor x = any({one_of({1, 1, 2, 3}), 32, one_of({11, 16, 23}), 40});
    const std::vector<NodeAttribute> window{
        {"group", static_cast<int>(groups)},
        {"strides", Shape{one_of({1, 2, 3}), 1}},
        {"dilations", Shape{one_of({1, 2}), 1}},
        {"pads", Shape{one_of({0, 1}) * most_padding, 1, one_of({0, 1}) * most_padding, 1}}};
    const std::vector<std::string> inputs{model.input("x", x.type().shape),
                                          model.weight(any({32, 32 / groups, height, 7})),
                                          model.weight(any({32}))};
    model.output(
        model.node("Relu", {model.node(is_transposed ? "ConvTranspose" : "Conv", inputs, window)}));
    check(model, {{"x", x}});
  }
}

// With AVX-512, oneDNN 3 packs some of these in blocks of 48 channels, which a cut would split.
TEST_F(Pieces, ComputedWeightsAreReorderedWhateverTheirBlocks) {
  for (const std::int64_t channels : {240, 480, 576, 960}) {
    SCOPED_TRACE(channels);
    const Tensor x = any({3, 160, 1, 1});
    const Tensor weights = any({channels, 160, 1, 1});
    ModelWriter model;
    model.output(model.node(
        "Conv", {model.input("x", x.type().shape), model.input("w", weights.type().shape)}));
    check(model, {{"x", x}, {"w", weights}});
  }
}

TEST_F(Pieces, ProductsByRowsByColumnsAndByMatrices) {
  const std::vector<std::pair<Shape, Shape>> factors{{{301, 100}, {100, 90}},
                                                     {{90, 100}, {100, 301}},
                                                     {{7, 60, 100}, {7, 100, 70}},
                                                     {{1, 60, 100}, {7, 100, 70}},
                                                     {{3, 2, 70, 100}, {2, 100, 70}}};
  for (const auto& [left, right] : factors) {
    ModelWriter model;
    model.output(model.node("MatMul", {model.input("a", left), model.input("b", right)}));
    check(model, {{"a", any(left)}, {"b", any(right)}});
  }
  for (const Shape& sizes : {Shape{301, 90}, Shape{90, 301}}) {
    ModelWriter model;
    const std::vector<std::string> inputs{model.input("a", {100, sizes[0]}),
                                          model.input("b", {sizes[1], 100})};
    model.output(model.node("Gemm", inputs, {{"transA", 1}, {"transB", 1}}));
    check(model, {{"a", any({100, sizes[0]})}, {"b", any({sizes[1], 100})}});
  }
}

TEST_F(Pieces, QuantisedLayersByRowsAndByColumns) {
  for (const std::int64_t rows : {1, 3, 21}) {
    ModelWriter model;
    const std::string sums =
        model.node("MatMulInteger", {model.input("x", {rows, 512}, STEPDOWN_UINT8),
                                     model.weight(any({512, 600}, STEPDOWN_INT8))});
    model.output(model.node("Cast", {sums}, {{"to", STEPDOWN_FLOAT32}}));
    check(model, {{"x", any({rows, 512}, STEPDOWN_UINT8)}});
  }
}

// The first layer's gradient is cut by images, and the second's by channels, whose weights are also
// reordered in pieces.
TEST_F(Pieces, GradientsOfWeightsByImagesAndByChannels) {
  ModelWriter model;
  const std::string first =
      model.node("Conv", {model.input("x", {-1, 8, 14, 14}), model.weight(any({64, 8, 3, 3}))});
  model.output(
      model.node("Conv", {first, model.weight(any({192, 64, 3, 3}))}, {{"strides", Shape{4, 4}}}));
  const std::string bytes = model.bytes();
  const Tensor x = any({5, 8, 14, 14});
  const Tensor targets = any({5, 192, 3, 3});
  const auto after_a_step = [&](const Options& options) {
    Trainer trainer(std::as_bytes(std::span(bytes)),
                    {.loss = "mse", .optimizer = "sgd", .learning_rate = 10}, options);
    trainer.step({view(x)}, view(targets));
    return weights_of(trainer);
  };
  const Weights expected = after_a_step(only("reference"));
  for (const char* threads : {"2", "7"})
    expect_close(after_a_step(on_threads(threads)), expected, 1e-4);
}

}  // namespace
}  // namespace stepdown::test
