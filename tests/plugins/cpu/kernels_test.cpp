// The vector kernels against `reference`, at the sizes where they tile, cut and fuse, in both
// plugins that have them.

#include <cmath>

#include "tests/plugins/cpu/fixture.hpp"
#include "tests/support/architectures.hpp"

namespace stepdown::test {
namespace {

using VectorKernels = KernelTest;
INSTANTIATE_TEST_SUITE_P(On, VectorKernels, testing::Values("onednn", "simd", "simd_avx2"),
                         name_of_backend);

// For what the onednn plugin leaves to oneDNN.
using KernelsOfSimd = VectorKernels;
INSTANTIATE_TEST_SUITE_P(On, KernelsOfSimd, testing::Values("simd", "simd_avx2"), name_of_backend);

TEST_P(KernelsOfSimd, GroupedConvolutions) {
  for (int trial = 0; trial < 60; ++trial) {
    const int groups = one_of({2, 3, 8});
    const Shape w{groups * one_of({2, 4, 16, 70}), one_of({1, 4, 16}), one_of({1, 3}),
                  one_of({1, 3})};
    const Shape x{one_of({1, 2}), groups * w[1], one_of({7, 12}), one_of({9, 24})};
    SCOPED_TRACE(shape_text(x) + " by " + shape_text(w));
    const std::vector<NodeAttribute> attributes{
        {"group", groups},
        {"strides", Shape{one_of({1, 2}), one_of({1, 1, 2})}},
        {"dilations", Shape{1, one_of({1, 2})}},
        {"pads", Shape{w[2] / 2, w[3] / 2, one_of({0, 1}), 0}}};
    std::string y = conv(input(x), w, attributes);
    if (trial % 3 == 0) y = model.node("Add", {y, conv(input(x), w, attributes)});
    EXPECT_GE(check(activation(y))["product"], 1);
  }
}

TEST_P(KernelsOfSimd, AGroupedPointwiseIsNotTakenForAnExpansion) {
  const std::string x = conv(input({1, 8, 9, 9}), {32, 4, 1, 1}, {{"group", 2}});
  EXPECT_EQ(check(conv(x, {32, 1, 3, 3}, {{"group", 32}}))["depthwise"], 1);
}

TEST_P(KernelsOfSimd, TransposedConvolutions) {
  for (int trial = 0; trial < 60; ++trial) {
    const int groups = one_of({1, 1, 3});
    const Shape w{groups * one_of({1, 5, 32}), one_of({1, 16, 70}), one_of({1, 2, 4}),
                  one_of({2, 3})};
    const Shape x{one_of({1, 2}), w[0], one_of({3, 6}), w[1] > 16 ? 4 : one_of({4, 21, 200})};
    SCOPED_TRACE(shape_text(x) + " by " + shape_text(w));
    std::vector<std::string> inputs{input(x), trial % 4 == 0 ? input(w) : weight(w)};
    if (trial % 2 == 0) inputs.push_back(weight({groups * w[1]}));
    const std::string y = model.node(
        "ConvTranspose", inputs,
        {{"group", groups},
         {"strides", Shape{one_of({1, 2, 3}), one_of({1, 2})}},
         {"dilations", Shape{one_of({1, 2}), one_of({1, 2})}},
         {"pads", Shape{one_of({0, 1}), one_of({0, 1}), one_of({0, 1}), one_of({0, 2})}}});
    EXPECT_GE(check(y)["transposed convolution"], 1);
  }
}

TEST_P(KernelsOfSimd, ATransposedConvolutionOfSeveralPasses) {
  check(model.node("ConvTranspose", {input({1, 2500, 5}), weight({2500, 20, 3})}));
}

TEST_P(KernelsOfSimd, ATransposedConvolutionNeedsNoRoomForEachTap) {
  // Its result takes 128 KiB, and a copy for each of the 81 taps would take 10 MiB.
  model.output(model.node("ConvTranspose", {input({1, 1, 64, 64}), weight({1, 8, 9, 9})},
                          {{"pads", Shape(4, 4)}}));
  expect_like_reference({model.bytes(), feeds, ""}, options().set("memory_limit", "1MiB"));
}

TEST_P(VectorKernels, WhatFollowsATransposedConvolutionIsNotLost) {
  std::string y = model.node("ConvTranspose", {input({1, 6, 5, 5}), weight({6, 20, 2, 2})},
                             {{"strides", Shape{2, 2}}});
  y = model.node("Add", {y, input({1, 20, 10, 10})});
  EXPECT_EQ(check(model.node("Sigmoid", {y}))["transposed convolution"], 1);
}

TEST_P(VectorKernels, ADepthwiseStrideBeyondTheImageNeedsNoRoom) {
  model.output(
      conv(input({1, 2, 4, 4}), {2, 1, 3, 3}, {{"group", 2}, {"strides", Shape{1, 100'000'000}}}));
  expect_like_reference({model.bytes(), feeds, ""}, options().set("memory_limit", "1MiB"));
}

TEST_P(KernelsOfSimd, BatchedProductsOfManyBlocksAndPanels) {
  for (int trial = 0; trial < 30; ++trial) {
    const int depth = one_of({1, 33, 1200});
    const Shape a{one_of({1, 3}), one_of({1, 2}), depth > 100 ? 7 : one_of({1, 50, 400}), depth};
    const Shape b{one_of({1, 2}), depth, one_of({1, 17, 130})};
    SCOPED_TRACE(shape_text(a) + " by " + shape_text(b));
    const std::string y = model.node("MatMul", {input(a), trial % 2 == 0 ? input(b) : weight(b)});
    EXPECT_GE(check(y)[b[0] == 1 ? "product" : "batched product"], 1);
  }
}

TEST_P(VectorKernels, DenseLayersOfEveryTileAndPass) {
  for (int trial = 0; trial < 60; ++trial) {
    const int depth = one_of({1, 7, 64, 1153, 2500});
    const int rows =
        depth > 100 ? one_of({1, 7, 101}) : one_of({1, 2, 3, 4, 5, 8, 13, 49, 400, 800});
    const int columns = one_of({1, 15, 16, 17, 33, 48, 65, 130});
    SCOPED_TRACE(shape_text(Shape{rows, depth, columns}));
    const int transposed = trial % 2;
    std::string y =
        model.node("Gemm",
                   {input({rows, depth}),
                    weight(transposed == 1 ? Shape{columns, depth} : Shape{depth, columns}),
                    weight({columns})},
                   {{"transB", transposed}});
    if (trial % 3 == 0) y = model.node("Add", {y, input({rows, columns})});
    EXPECT_THAT(check(activation(y)), testing::ElementsAre(std::pair("product", 1)));
  }
}

TEST_P(VectorKernels, WinogradWithRaggedTilesAndAnyPadding) {
  for (int trial = 0; trial < 16; ++trial) {
    const Shape x{one_of({1, 3}), one_of({16, 48}), one_of({12, 13, 30}), one_of({12, 15, 26})};
    const Shape pads{one_of({0, 1, 2}), one_of({0, 1}), one_of({0, 1}), one_of({1, 3})};
    const Shape y{x[0], one_of({16, 80}), x[2] - 2 + pads[0] + pads[2],
                  x[3] - 2 + pads[1] + pads[3]};
    SCOPED_TRACE(shape_text(x) + " to " + shape_text(y));
    std::string result = conv(input(x), {y[1], x[1], 3, 3}, {{"pads", pads}});
    if (trial % 2 == 0) result = model.node("Add", {result, input(y)});
    EXPECT_GE(check(activation(result))["winograd"], 1);
  }
}

TEST_P(VectorKernels, ConvolutionsWithFewChannels) {
  for (int trial = 0; trial < 60; ++trial) {
    const Shape x{one_of({1, 2}), one_of({1, 3, 9}), one_of({5, 9}), one_of({12, 16, 24, 29})};
    const Shape w{one_of({1, 2, 3, 6, 8}), x[1], one_of({1, 3}), one_of({1, 3, 5})};
    SCOPED_TRACE(shape_text(x) + " by " + shape_text(w));
    const std::string y = conv(input(x), w,
                               {{"strides", Shape{one_of({1, 2}), one_of({1, 1, 2})}},
                                {"pads", Shape{1, w[3] / 2, 0, w[3] / 2}}});
    EXPECT_EQ(check(activation(y))["product"], 1);
  }
}

TEST_P(VectorKernels, ABatchRunsInSlicesUnlessItsItemsMeet) {
  using Op = std::function<std::string(const std::string&)>;
  const auto with = [&](const char* op, const Tensor& other,
                        const std::vector<NodeAttribute>& attributes = {}) -> Op {
    return [=, this](const std::string& x) {
      return model.node(op, {x, model.weight(other)}, attributes);
    };
  };
  const auto alone = [&](const char* op, const NodeAttribute& attribute) -> Op {
    return [=, this](const std::string& x) { return model.node(op, {x}, {attribute}); };
  };
  const auto reversed = [&](int axis) -> Op {
    return [=, this](const std::string& x) {
      return model.node("Slice", {x, model.weight(list({-1})), model.weight(list({-999})),
                                  model.weight(list({axis})), model.weight(list({-1}))});
    };
  };
  // Each pair is an op that keeps the items apart, and one that doesn't.
  const std::vector<std::pair<Op, Op>> pairs{
      {with("Mul", noise({6, 1, 1}, 1)), with("Mul", noise({6, 1, 1, 1}, 1))},
      {with("MatMul", noise({6, 80, 3}, 1)), with("MatMul", noise({6, 1, 80, 3}, 1))},
      {with("ReduceMax", list({1})), with("ReduceMax", list({0}))},
      {with("CumSum", integers({}, {1})), with("CumSum", integers({}, {0}))},
      {with("Gather", list({5, 4, 3, 2, 1, 0}), {{"axis", 1}}),
       with("Gather", list({5, 4, 3, 2, 1, 0}))},
      {with("Pad", list({0, 6, 0, 0, 0, 0, 0, 0})), with("Pad", list({6, 0, 0, 0, 0, 0, 0, 0}))},
      {with("Reshape", list({36, -1})), with("Reshape", list({1, -1}))},
      {alone("Softmax", {"axis", 1}), alone("Softmax", {"axis", 0})},
      {alone("Transpose", {"perm", Shape{0, 2, 1, 3}}),
       alone("Transpose", {"perm", Shape{1, 0, 2, 3}})},
      {reversed(1), reversed(0)},
      {[&](const std::string& x) {
         return model.node("Add", {x, input({6, 1, 1, 80})});
       },
       [&](const std::string& x) {
         return model.node("Add", {x, input({6, 1, 80})});
       }}};
  for (const auto& [apart, meeting] : pairs) {
    EXPECT_GT(check(apart(conv(input({6, 2, 82, 82}), {6, 2, 3, 3})))["product"], 1);
    EXPECT_EQ(check(meeting(conv(input({6, 2, 82, 82}), {6, 2, 3, 3})))["product"], 1);
  }
}

TEST_P(VectorKernels, ABadIndexInAnySliceIsReported) {
  model.output(
      model.node("Gather", {weight({10, 512}), model.input("i", {8, 512}, STEPDOWN_INT64)}));
  const Session session = open(model.bytes(), options().set("threads", "2"));
  for (std::size_t item = 0; item < 8; ++item) {
    Shape indices(4096, 3);
    indices[item * 512] = 10;
    EXPECT_EQ(failure_of([&] {
                run(session, {{"i", integers({8, 512}, indices)}});
              }).code,
              "input.index");
  }
}

TEST_P(VectorKernels, PoolingOverThreeAxes) {
  for (int round = 0; round < 12; ++round) {
    const bool is_max = round % 3 == 0;
    std::vector<NodeAttribute> window{{"kernel_shape", Shape{one_of({2, 3}), one_of({2, 3}), 3}},
                                      {"strides", Shape{one_of({1, 2}), one_of({1, 3}), 2}},
                                      {"pads", Shape{one_of({0, 1}), 1, 0, one_of({0, 1}), 0, 1}}};
    if (!is_max) window.push_back({"count_include_pad", round % 3 - 1});
    EXPECT_EQ(check(model.node(is_max ? "MaxPool" : "AveragePool", {input({2, 11, 5, 6, 7})},
                               window))["pool"],
              2);
  }
}

TEST_P(VectorKernels, DepthwiseAloneAndAfterAPointwise) {
  for (int trial = 0; trial < 60; ++trial) {
    const int channels = one_of({3, 16, 40, 100});
    const int side = one_of({1, 3, 3, 5, 7});
    const bool fused = trial % 2 == 0;
    const Shape shape{one_of({1, 2}), fused ? one_of({5, 24}) : channels, one_of({13, 14, 50}),
                      one_of({13, 20, 70})};
    SCOPED_TRACE(shape_text(shape) + ", " + std::to_string(trial));
    std::string x = input(shape);
    if (fused) x = activation(conv(x, {channels, shape[1], 1, 1}));
    x = conv(x, {channels, 1, side, side},
             {{"group", channels},
              {"strides", Shape{one_of({1, 2}), one_of({1, 2, 3})}},
              {"dilations", Shape(2, one_of({1, 1, 2}))},
              {"pads", Shape{one_of({0, 3}), 1, 1, one_of({0, 2})}}});
    EXPECT_GE(check(activation(x))[fused ? "pointwise and depthwise" : "depthwise"], 1);
  }
}

TEST_P(VectorKernels, AttentionAsExportersSpellIt) {
  for (int trial = 0; trial < 48; ++trial) {
    const int batch = one_of({1, 2}), heads = one_of({1, 3}), queries = one_of({1, 5, 101}),
              tokens = one_of({1, 17, 130}), depth = one_of({1, 8, 70});
    SCOPED_TRACE(shape_text(Shape{batch, heads, queries, tokens, depth}) + ", " +
                 std::to_string(trial));
    const int shared = one_of({1, heads});
    const auto split = [&](int rows, int head_count, const Shape& axes) {
      return model.node("Transpose", {input({batch, rows, head_count, depth})}, {{"perm", axes}});
    };
    std::string q = split(queries, heads, {0, 2, 1, 3});
    std::string k = trial % 4 < 2 ? split(tokens, shared, {0, 2, 3, 1})
                                  : model.node("Transpose", {split(tokens, shared, {0, 2, 1, 3})},
                                               {{"perm", Shape{0, 1, 3, 2}}});
    if (trial % 2 == 0)
      q = model.node("Mul", {q, model.scalar(0.7)}), k = model.node("Mul", {model.scalar(0.6), k});
    std::string scores = model.node("MatMul", {q, k});
    if (trial % 2 == 1) scores = model.node("Div", {scores, model.scalar(3)});
    const std::array<Shape, 4> masks{
        {{batch, 1, 1, tokens}, {queries, tokens}, {heads, queries, 1}, {}}};
    if (trial % 5 < 4) scores = model.node("Add", {input(masks.at(trial % 5)), scores});
    const std::string mixed = model.node(
        "MatMul", {model.node("Softmax", {scores}), split(tokens, shared, {0, 2, 1, 3})});
    EXPECT_EQ(check(model.node("Transpose", {mixed}, {{"perm", Shape{0, 2, 1, 3}}}))["attention"],
              1);
  }
}

TEST_P(VectorKernels, AttentionGivesZerosForAQueryThatSeesNothingIfTheModelDoes) {
  const std::string scores = model.node("MatMul", {input({2, 3, 4}), input({2, 4, 5})});
  const std::string weights = model.node(
      "Softmax", {model.node("Add", {scores, model.weight(floats({3, 1}, {0, -HUGE_VAL, 0}))})});
  const std::string guarded =
      model.node("Where", {model.node("IsNaN", {weights}), model.scalar(0), weights});
  EXPECT_EQ(check(model.node("MatMul", {guarded, input({2, 5, 3})}))["attention"], 1);
}

TEST_P(VectorKernels, ScoresThatAreWantedTooAreNotFusedAway) {
  const std::string weights =
      model.node("Softmax", {model.node("MatMul", {input({2, 5, 4}), input({2, 4, 6})})});
  model.output(weights);
  EXPECT_EQ(check(model.node("MatMul", {weights, input({2, 6, 3})}))["attention"], 0);
}

TEST_P(VectorKernels, FunctionsAreRightToTheLastDigitsAndKeepANan) {
  std::vector<double> values{NAN,   HUGE_VAL, 1e30, -1e30, 88.7,  88.8, -87,  -103,
                             -1e-6, 0.5,      1.5,  2.5,   1e-40, 3e38, 16385};
  for (int i = -1500; i <= 1500; ++i) values.push_back(i / 99.0);
  for (int i = -300; i <= 300; ++i) values.push_back(i * 54.321);
  const Tensor x = floats({std::ssize(values)}, values);
  for (const std::string op : {"Relu", "Gelu",  "tanh", "Tanh",     "Sigmoid", "Swish", "HardSwish",
                               "Exp",  "Elu",   "Erf",  "Softplus", "Sin",     "Cos",   "Log",
                               "Sqrt", "Floor", "Ceil", "Round",    "Abs",     "Neg"}) {
    ModelWriter one(24);
    const std::string given = one.input("x", x.type().shape);
    one.output(op == "tanh" ? one.node("Gelu", {given}, {{"approximate", op}})
                            : one.node(op, {given}));
    const std::vector<double> got = result_of(one, {{"x", x}}, options()).reals();
    const std::vector<double> wanted = result_of(one, {{"x", x}}, only("reference")).reals();
    for (std::size_t i = 0; i < got.size(); ++i) {
      ASSERT_THAT(got[i], testing::NanSensitiveDoubleNear(
                              wanted[i],
                              3e-7 + (std::isfinite(wanted[i]) ? 3e-7 * std::fabs(wanted[i]) : 0)))
          << op << " of " << values[i];
    }
  }
}

TEST_P(VectorKernels, WholeNetworksMatchReferenceAndNeedFewCopies) {
  for (const std::string name : kArchitectures) {
    SCOPED_TRACE(name);
    const Network network = architecture(name, STEPDOWN_FLOAT32, 2, true);
    expect_like_reference({network.bytes, network.feeds, ""}, options().set("threads", "2"));
    EXPECT_LE(kernels_of(network.bytes, network.feeds)["copy"], 3);
  }
}

}  // namespace
}  // namespace stepdown::test
