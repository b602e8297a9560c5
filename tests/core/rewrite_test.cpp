// What exporters spell in parts reaches a backend whole, and still computes the same.

#include "core/graph/passes/rewrite.hpp"

#include <cmath>

#include "core/graph/passes/decompositions.hpp"
#include "core/onnx/check.hpp"
#include "core/onnx/reader.hpp"
#include "core/plan/specialise.hpp"
#include "core/reference/reference.hpp"
#include "tests/support/sessions.hpp"

namespace stepdown::test {
namespace {

using testing::ElementsAre;
using Name = std::string;

class Rewrites : public testing::Test {
 protected:
  Name op(const Name& type, const Name& a) { return model.node(type, {a}); }
  Name op(const Name& type, const Name& a, const Name& b) { return model.node(type, {a, b}); }
  Name op(const Name& type, const Name& a, double b) { return op(type, a, model.scalar(b)); }
  Name over_last(const Name& type, const Name& a) {
    return model.node(type, {a}, {{"axes", Shape{-1}}});
  }

  core::Graph graph_of(const Name& output) {
    const std::string bytes = model.output(output).bytes();
    const core::Feed feed{input.type()};
    const core::onnx::Model read =
        core::onnx::check(core::onnx::read_model(std::as_bytes(std::span(bytes))));
    return core::specialise({read, {&feed, 1}}).graph;
  }

  static std::vector<std::string_view> ops_in(const core::Graph& graph) {
    std::vector<std::string_view> names;
    for (const core::Node& node : graph.nodes) {
      if (node.op != core::kLeaf) names.push_back(core::op_info(node.op).name);
    }
    return names;
  }

  // Expects the one op, and that it and its parts both give `expected`.
  void expect_becomes(const Name& output, std::string_view whole,
                      const std::vector<double>& expected) {
    const core::Graph graph = graph_of(output);
    EXPECT_THAT(ops_in(graph), ElementsAre(whole));
    const core::Graph parts =
        core::rewrite(graph, core::reference::evaluate,
                      [](const core::Site& site) { return core::decompose(site.value); });
    for (const core::Graph* each : {&graph, &parts}) {
      const Tensor got = evaluate(*each);
      EXPECT_TRUE(close(got, floats(got.type().shape, expected)));
    }
  }

  [[nodiscard]] Tensor evaluate(const core::Graph& graph) const {
    std::vector<Tensor> values;
    for (const core::Node& node : graph.nodes) {
      if (node.op == core::kLeaf) {
        values.push_back(node.constant ? node.constant->load() : input);
        continue;
      }
      std::vector<Tensor> inputs;
      for (const core::NodeId id : node.inputs) inputs.push_back(values[id]);
      core::reference::evaluate(node.op, node.attributes, inputs, node.type,
                                values.emplace_back(node.type).data());
    }
    return values[graph.outputs[0]];
  }

  ModelWriter model{12};
  Tensor input = floats({1, 1, 3}, {-1, 0.5, 2});
  Name x = model.input("x", {1, 1, 3});
  // From PyTorch's functions of the same names.
  std::vector<double> gelu{-0.15865526, 0.34573123, 1.9544997};
};

TEST_F(Rewrites, GeluAsPyTorchWritesIt) {
  expect_becomes(op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, 1.4142135)), 1)), 0.5),
                 "Gelu", gelu);
}

TEST_F(Rewrites, GeluWithTheHalfInside) {
  const Name gate = op("Add", model.scalar(0.5),
                       op("Mul", op("Erf", op("Mul", model.scalar(0.70710678), x)), 0.5));
  expect_becomes(op("Mul", gate, x), "Gelu", gelu);
}

TEST_F(Rewrites, GeluWithTanh) {
  const Name inner = op("Mul", op("Add", x, op("Mul", op("Pow", x, 3), 0.044715)), 0.7978845608);
  expect_becomes(op("Mul", op("Mul", x, 0.5), op("Add", op("Tanh", inner), 1)), "GeluTanh",
                 {-0.15880801, 0.34571401, 1.9545977});
}

TEST_F(Rewrites, AlmostGeluIsLeftAlone) {
  const Name almost = op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, 1.414)), 1)), 0.5);
  EXPECT_THAT(ops_in(graph_of(almost)), ElementsAre("Div", "Erf", "Add", "Mul", "Mul"));
}

TEST_F(Rewrites, Swish) {
  expect_becomes(op("Mul", op("Sigmoid", x), x), "Swish", {-0.26894143, 0.31122968, 1.7615942});
}

TEST_F(Rewrites, HardSwishWithRelu6) {
  const Name gate = model.node("Clip", {op("Add", x, 3), model.scalar(0), model.scalar(6)});
  expect_becomes(op("Div", op("Mul", x, gate), 6), "HardSwish", {-1.0 / 3, 3.5 / 12, 5.0 / 3});
}

TEST_F(Rewrites, Softmax) {
  const Name powers = op("Exp", op("Sub", x, over_last("ReduceMax", x)));
  expect_becomes(op("Div", powers, over_last("ReduceSum", powers)), "Softmax",
                 {0.039112573, 0.17529039, 0.78559703});
}

TEST_F(Rewrites, LayerNormWithScaleAndShift) {
  const Name centred = op("Sub", x, over_last("ReduceMean", x));
  const Name spread = op("Sqrt", op("Add", over_last("ReduceMean", op("Pow", centred, 2)), 0.75));
  const Name scaled = op("Mul", op("Div", centred, spread), model.weight(floats({3}, {1, 2, 3})));
  // The mean is 0.5 and the variance 1.5, so the spread is 1.5.
  expect_becomes(op("Add", scaled, model.weight(floats({3}, {10, 20, 30}))), "LayerNorm",
                 {9, 20, 33});
  const Session session = open(model.bytes(), only("reference"));
  run(session, {{"x", input}});
  EXPECT_EQ(placement(session).size(), 9) << "each of the model's nodes keeps its name";
}

TEST_F(Rewrites, BatchNormFoldsIntoTheConvolution) {
  const Name sums = model.node("Conv", {x, model.weight(floats({2, 1, 3}, {1, 1, 1, 2, 0, 0}))});
  const auto pair = [&](double a, double b) { return model.weight(floats({2}, {a, b})); };
  const Name norm =
      model.node("BatchNormalization", {sums, pair(4, 3), pair(10, 20), pair(0.5, 1), pair(3, 8)},
                 {{"epsilon", 1.0}});
  expect_becomes(norm, "Conv", {(1.5 - 0.5) / 2 * 4 + 10, (-2.0 - 1) / 3 * 3 + 20});
}

TEST_F(Rewrites, AScaleFoldsIntoATransposedConvolution) {
  const Name sums = model.node("ConvTranspose", {x, model.weight(floats({1, 2, 1}, {1, 2}))});
  expect_becomes(op("Mul", sums, model.weight(floats({2, 1}, {10, 100}))), "ConvTranspose",
                 {-10, 5, 20, -200, 100, 400});
}

TEST_F(Rewrites, AConvolutionThatIsReadTwiceIsNotComputedTwice) {
  const Name sums = model.node("Conv", {x, model.weight(floats({1, 1, 1}, {2}))});
  EXPECT_THAT(ops_in(graph_of(op("Sub", op("Mul", sums, 3), sums))),
              ElementsAre("Conv", "Mul", "Sub"));
}

TEST_F(Rewrites, ATransposeFoldsIntoTheProduct) {
  expect_becomes(op("MatMul", x, model.node("Transpose", {x}, {{"perm", Shape{0, 2, 1}}})),
                 "MatMul", {5.25});
}

TEST_F(Rewrites, ShapeArithmeticFoldsAway) {
  const Name last = op("Gather", op("Shape", x), model.weight(list({-1})));
  const Name shape = model.node("Concat", {last, model.weight(list({-1}))}, {{"axis", 0}});
  expect_becomes(op("Reshape", x, shape), "Reshape", {-1, 0.5, 2});
}

TEST_F(Rewrites, ADeepRecipeOfConstantsIsNotExponential) {
  Name doubled = model.weight(floats({100, 1}, std::vector<double>(100, 1)));
  for (int i = 0; i < 60; ++i) doubled = op("Add", doubled, doubled);
  EXPECT_EQ(evaluate(graph_of(op("Mul", x, doubled))).reals()[2], std::ldexp(2, 60));
}

}  // namespace
}  // namespace stepdown::test
