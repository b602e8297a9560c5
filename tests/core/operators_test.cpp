// Forms of ops that Debian's node tests lack: older and newer opsets, and edges. The expected
// values are worked out by hand from ONNX's definitions.

#include <cmath>

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::ElementsAre;

class Operators : public testing::TestWithParam<std::string> {
 protected:
  // The first input is fed, and the others are weights.
  static Tensor apply(int opset, const std::string& op, const std::vector<Tensor>& inputs,
                      const std::vector<NodeAttribute>& attributes = {}) {
    ModelWriter model(opset);
    std::vector<std::string> names{model.input("x", inputs[0].type().shape, inputs[0].type().type)};
    for (const Tensor& each : std::span(inputs).subspan(1)) names.push_back(model.weight(each));
    model.output(model.node(op, names, attributes));
    return result_of(model, {{"x", inputs[0]}}, only(GetParam()));
  }

  Tensor four = floats({4}, {1, 2, 3, 4});
  Tensor line = floats({1, 1, 4}, {1, 2, 3, 4});
};

INSTANTIATE_TEST_SUITE_P(On, Operators, testing::Values("reference", "simd", "onednn"));

TEST_P(Operators, AttributesThatLaterBecameInputs) {
  EXPECT_TRUE(close(apply(9, "Slice", {four}, {{"starts", Shape{1}}, {"ends", Shape{-1}}}),
                    floats({2}, {2, 3})));
  EXPECT_TRUE(close(apply(7, "Clip", {four}, {{"max", 2.0}}), floats({4}, {1, 2, 2, 2})));
  EXPECT_TRUE(close(apply(7, "Pad", {four}, {{"pads", Shape{1, -2}}, {"value", 9.0}}),
                    floats({3}, {9, 1, 2})));
  EXPECT_TRUE(close(apply(11, "Unsqueeze", {four}, {{"axes", Shape{-1, 0}}}),
                    floats({1, 4, 1}, {1, 2, 3, 4})));
  EXPECT_TRUE(close(apply(11, "Squeeze", {line}), four));
  EXPECT_TRUE(close(apply(18, "ReduceMean", {line, list({2})}), floats({1, 1, 1}, {2.5})));
}

TEST_P(Operators, SoftmaxSpansTheLaterAxesBeforeOpset13) {
  const Tensor zeros = floats({1, 2, 2}, {0, 0, 0, 0});
  EXPECT_EQ(apply(11, "Softmax", {zeros}).reals()[0], 0.25);
  EXPECT_EQ(apply(13, "Softmax", {zeros}, {{"axis", 1}}).reals()[0], 0.5);
}

TEST_P(Operators, ActivationsOfNewerOpsets) {
  const Tensor x = floats({2}, {-1, 2});
  const auto each = [](double (*f)(double)) { return floats({2}, {f(-1), f(2)}); };
  EXPECT_TRUE(close(apply(20, "Gelu", {x}), floats({2}, {-0.15865526, 1.9544997})));
  EXPECT_TRUE(close(apply(20, "Gelu", {x}, {{"approximate", "tanh"}}),
                    floats({2}, {-0.15880801, 1.9545977})));
  EXPECT_TRUE(close(apply(18, "Mish", {x}),
                    each([](double v) { return v * std::tanh(std::log(1 + std::exp(v))); })));
  EXPECT_TRUE(close(apply(24, "Swish", {x}, {{"alpha", 2.0}}),
                    each([](double v) { return v / (1 + std::exp(-2 * v)); })));
}

TEST_P(Operators, NormalisationsOfNewerOpsets) {
  const Tensor x = floats({1, 4}, {1, 3, 10, 30});
  const std::vector<NodeAttribute> groups{{"num_groups", 2}, {"epsilon", 0.0}};
  EXPECT_TRUE(close(apply(21, "GroupNormalization", {x, four, four}, groups),
                    floats({1, 4}, {0, 4, 0, 8})));
  const Tensor two = floats({2}, {1, 2});
  EXPECT_TRUE(
      close(apply(18, "GroupNormalization", {x, two, two}, groups), floats({1, 4}, {0, 2, 0, 4})));
  EXPECT_TRUE(close(apply(23, "RMSNormalization", {floats({2}, {1, 7}), two}, {{"epsilon", 0.0}}),
                    floats({2}, {0.2, 2.8})));
}

TEST_P(Operators, PadsThatWrapOrOutgrowTheTensor) {
  EXPECT_THAT(apply(19, "Pad", {four, list({2, 1})}, {{"mode", "wrap"}}).reals(),
              ElementsAre(3, 4, 1, 2, 3, 4, 1));
  EXPECT_THAT(apply(19, "Pad", {four, list({0, 5})}, {{"mode", "reflect"}}).reals(),
              ElementsAre(1, 2, 3, 4, 3, 2, 1, 2, 3));
}

TEST_P(Operators, CeilModeCountsStatedPaddingButNotItsOwn) {
  const std::vector<NodeAttribute> window{{"kernel_shape", Shape{3}},
                                          {"strides", Shape{2}},
                                          {"pads", Shape{1, 1}},
                                          {"ceil_mode", 1},
                                          {"count_include_pad", 1}};
  EXPECT_TRUE(close(apply(19, "AveragePool", {line}, window), floats({1, 1, 3}, {1, 3, 2})));
  // A third window would start after the data.
  EXPECT_THAT(apply(19, "MaxPool", {line},
                    {{"kernel_shape", Shape{1}}, {"strides", Shape{2}}, {"ceil_mode", 1}})
                  .reals(),
              ElementsAre(1, 3));
}

TEST_P(Operators, OutputPaddingGetsTheBias) {
  const Tensor y = apply(11, "ConvTranspose",
                         {floats({1, 1, 2}, {1, 2}), floats({1, 1, 1}, {3}), floats({1}, {10})},
                         {{"strides", Shape{2}}, {"output_padding", Shape{1}}});
  EXPECT_THAT(y.reals(), ElementsAre(13, 10, 16, 10));
}

TEST_P(Operators, PadsThatCutMoreThanThereIs) {
  EXPECT_THAT(apply(19, "Pad", {four, list({-5, 3}), floats({}, {9})}).reals(), ElementsAre(9, 9));
  EXPECT_EQ(failure_of([&] { apply(19, "Pad", {four, list({-5, 0})}); }).code, "model.invalid");
}

TEST_P(Operators, ResultsNearZeroKeepTheirDigits) {
  EXPECT_TRUE(
      close(apply(13, "Softplus", {floats({1}, {-12})}), floats({1}, {std::log1p(std::exp(-12))})));
  EXPECT_NEAR(apply(13, "LogSoftmax", {floats({2}, {1000, 992})}).reals()[0],
              -std::log1p(std::exp(-8)), 1e-7);
}

TEST_P(Operators, VectorsInMatrixProducts) {
  EXPECT_TRUE(
      close(apply(29, "Gemm", {four, floats({1, 4}, {1, 1, 1, 1})}, {{"transA", 1}, {"transB", 1}}),
            floats({1}, {10})));
  EXPECT_TRUE(close(apply(13, "MatMul", {four, four}), floats({}, {30})));
  EXPECT_TRUE(close(apply(13, "MatMul", {line, four}), floats({1, 1}, {30})));
}

TEST_P(Operators, SlicesWithExtremeBounds) {
  EXPECT_THAT(
      apply(13, "Slice", {four, list({INT64_MAX}), list({INT64_MIN}), list({0}), list({INT64_MIN})})
          .reals(),
      ElementsAre(4));
  EXPECT_THAT(apply(13, "Slice", {four, list({INT64_MIN}), list({INT64_MAX}), list({0}), list({3})})
                  .reals(),
              ElementsAre(1, 4));
}

TEST_P(Operators, CastsSaturateAndRoundToEven) {
  const Tensor x = floats({5}, {-1e30, -1.9, NAN, 127.9, 1e30});
  EXPECT_THAT(apply(13, "Cast", {x}, {{"to", STEPDOWN_INT8}}).integers(),
              ElementsAre(-128, -1, 0, 127, 127));
  const Tensor ties = floats({4}, {2049, 2051, 65519, 65520});
  EXPECT_THAT(apply(13, "Cast", {ties}, {{"to", STEPDOWN_FLOAT16}}).reals(),
              ElementsAre(2048, 2052, 65504, HUGE_VAL));
}

TEST_P(Operators, AQuantisedResultHasTheTypeOfItsZeroPoint) {
  const Tensor a = integers({1, 2}, {3, 4}, STEPDOWN_UINT8);
  const Tensor b = integers({2, 1}, {-2, -1}, STEPDOWN_INT8);
  const Tensor scale = floats({}, {1});
  const Tensor unsigned_zero = integers({}, {0}, STEPDOWN_UINT8);
  const Tensor signed_zero = integers({}, {0}, STEPDOWN_INT8);
  const Tensor bias = integers({1}, {1}, STEPDOWN_INT32);
  const Tensor y =
      apply(21, "com.microsoft.QGemm",
            {a, scale, unsigned_zero, b, scale, signed_zero, bias, scale, signed_zero});
  EXPECT_TRUE(close(y, integers({1, 1}, {-9}, STEPDOWN_INT8)));
}

TEST_P(Operators, EmptyTensors) {
  const Tensor none = floats({2, 0}, {});
  EXPECT_TRUE(close(apply(13, "MatMul", {none, floats({0, 1}, {})}), floats({2, 1}, {0, 0})));
  EXPECT_TRUE(close(apply(13, "ReduceProd", {none}, {{"axes", Shape{1}}}), floats({2, 1}, {1, 1})));
  EXPECT_TRUE(close(apply(13, "Concat", {floats({2, 1}, {5, 6}), none}, {{"axis", 1}}),
                    floats({2, 1}, {5, 6})));
  const Session lenet(demo_file("lenet.onnx"), only(GetParam()));
  EXPECT_EQ(run(lenet, {{"image", floats({0, 1, 28, 28}, {})}})[0].type().text(), "float32 0x10");
}

TEST_P(Operators, AnInputThatDecidesAShapeGetsAPlanPerValue) {
  ModelWriter model;
  const auto shape = model.node("Abs", {model.input("shape", {2}, STEPDOWN_INT64)});
  const Session session =
      open(model.output(model.node("Reshape", {model.input("x", {4}), shape})).bytes(),
           only(GetParam()));
  for (const Shape& wanted : {Shape{1, 4}, Shape{2, 2}, Shape{1, 4}}) {
    EXPECT_TRUE(close(run(session, {{"x", four}, {"shape", list(wanted)}})[0],
                      floats(wanted, {1, 2, 3, 4})));
  }
  EXPECT_EQ(failure_of([&] {
              run(session, {{"x", four}, {"shape", list({3, 3})}});
            }).code,
            "input.shape");
  EXPECT_EQ(failure_of([&] { session.prepare({}); }).code, "input.missing");
}

TEST_P(Operators, OutputsThatAreInputsConstantsOrEachOther) {
  ModelWriter model;
  const auto y = model.node("Neg", {model.input("x", {4})});
  model.output(y)
      .output("x")
      .output(model.node("Identity", {y}))
      .output(model.weight(line))
      .output(model.node("Flatten", {y}));
  const auto outputs = run(open(model.bytes(), only(GetParam())), {{"x", four}});
  EXPECT_TRUE(close(outputs[1], four));
  EXPECT_TRUE(close(outputs[3], line));
  for (const int negated : {0, 2, 4})
    EXPECT_THAT(outputs[negated].reals(), ElementsAre(-1, -2, -3, -4));
}

TEST(Compress, PicksAFewFloatsFromALongList) {
  constexpr std::int64_t kLength = 70'000;
  const Tensor x = noise({kLength}, 1);
  Shape flags(kLength, 0);
  flags[7] = flags[kLength - 1] = 1;
  ModelWriter model;
  model.output(
      model.node("Compress", {model.input("x", {-1}), model.input("flags", {-1}, STEPDOWN_BOOL)}));
  const Tensor picked =
      result_of(model, {{"x", x}, {"flags", integers({kLength}, flags, STEPDOWN_BOOL)}});
  EXPECT_THAT(picked.reals(), testing::ElementsAre(x.reals()[7], x.reals().back()));
}

}  // namespace
}  // namespace stepdown::test
