// Which initializers of one element are learnt.

#include "tests/support/machine.hpp"
#include "tests/training/cases.hpp"

namespace stepdown::test {
namespace {

// A model with one input, whose scalars have names.
class ScalarModel : public ModelWriter {
 public:
  ScalarModel() : x(input("x", {-1, 3})) {}

  std::string named(const std::string& name, double value, const Shape& shape = {}) {
    raw_weight(tensor_proto(floats(shape, {value}), name));
    return name;
  }

  Trainer open(Training training, const Options& options = {}) const {
    const std::string file = bytes();
    training.loss = "mse";
    return Trainer(std::as_bytes(std::span(file)), training, options);
  }

  // Ends the model with a bias on `last`, takes a step, and lists the other weights.
  std::vector<std::string> scalars_learnt(const std::string& last) {
    raw_weight(tensor_proto(floats({3}, {0, 0, 0}), "bias"));
    output(node("Add", {last, "bias"}));
    Trainer trainer = open({}, only("reference"));
    const Tensor batch = floats({2, 3}, {1, -2, 0.5, 0, 3, -1});
    trainer.step({view(batch)}, view(batch));
    std::vector<std::string> names = Json::parse(trainer.report())["training"]["weights"];
    std::erase(names, "bias");
    return names;
  }

  std::string x;
};

class ScalarsLikePyTorch : public testing::TestWithParam<std::string> {};

// The values are PyTorch's, after three steps of ((x + gate * relu(x)**p) * exp(s) - shift) / t.
TEST_P(ScalarsLikePyTorch, AGateAnExponentALogitScaleAShiftAndATemperature) {
  ScalarModel model;
  const auto powers = model.node("Pow", {model.node("Relu", {model.x}), model.named("p", 2, {1})});
  const auto gated = model.node("Mul", {model.named("gate", 0), powers});
  const auto sum = model.node("Add", {model.x, gated});
  const auto scaled = model.node("Mul", {sum, model.node("Exp", {model.named("s", -0.25)})});
  const auto shifted = model.node("Sub", {scaled, model.named("shift", 0.125)});
  model.output(model.node("Div", {shifted, model.named("t", 1.5)}));
  const Tensor x = floats({2, 3}, {1, -2, 0.5, 0, 3, -1});
  const Tensor targets = floats({2, 3}, {1, 0, 2, -1, 4, 0});

  const std::map<std::string, std::vector<double>> answers{
      {"sgd", {0.3698548, 2.0376276, -0.1425547, 1.4351597, -0.0227581}},
      {"adam", {0.1491611, 2.0792838, -0.1004421, 1.3499309, -0.0244926}}};
  for (const auto& [optimizer, wanted] : answers) {
    SCOPED_TRACE(optimizer);
    const Training training{.optimizer = optimizer, .learning_rate = 0.05};
    const TemporaryFolder folder;
    Trainer first = model.open(training, only(GetParam()));
    first.step({view(x)}, view(targets));
    first.step({view(x)}, view(targets));
    first.save_checkpoint(folder / "checkpoint");
    Trainer resumed = model.open(training, only(GetParam()));
    resumed.load_checkpoint(folder / "checkpoint");
    resumed.step({view(x)}, view(targets));
    expect_close(weights_of(resumed),
                 {{"gate", floats({}, {wanted[0]})},
                  {"p", floats({1}, {wanted[1]})},
                  {"s", floats({}, {wanted[2]})},
                  {"t", floats({}, {wanted[3]})},
                  {"shift", floats({}, {wanted[4]})}},
                 2e-4);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, ScalarsLikePyTorch, testing::ValuesIn(backends_under_test()),
                         [](const auto& backend) { return backend.param; });

bool factor_is_learnt(const std::string& name, double value, const Shape& shape = {}) {
  ScalarModel model;
  const auto product = model.node("Mul", {model.x, model.named(name, value, shape)});
  return !model.scalars_learnt(product).empty();
}

TEST(ScalarWeights, AreToldFromConstantsByWhoNamedThem) {
  for (const Shape& shape : {Shape{}, Shape{1}, Shape{1, 1}}) {
    for (const char* name : {"w", "scale", "scalar", "v", "logit_scale", "blocks.0.gamma_1",
                             "scales.3", "exp_scale", "val_head.gain", "time_constant", "eps"})
      EXPECT_TRUE(factor_is_learnt(name, 0.5, shape)) << name;
    // From the files of PyTorch's exporters, onnxsim, Paddle2ONNX and tf2onnx.
    for (const char* name :
         {"val_14", "scalar_tensor_default_1", "mul_12", "/attn/Sqrt_1_output_0", "onnx::Mul_86",
          "1234", "_v_7", "helper.constant.3", "auto.cast.12", "p2o.pd_op.scale.0.0",
          "const_fold_opt__12", "truediv/y:0", "normalise.std", "half"})
      EXPECT_FALSE(factor_is_learnt(name, 0.5, shape)) << name;
  }
}

TEST(ScalarWeights, MayBeTinyButNotAPixelsRangeOrAMasksFill) {
  for (const double value : {0.0, 1e-6, 1.0, -10.0, 100.0})
    EXPECT_TRUE(factor_is_learnt("w", value)) << value;
  for (const double value : {255.0, 1.0 / 255, -1e4, -1e9})
    EXPECT_FALSE(factor_is_learnt("w", value)) << value;
}

TEST(ScalarWeights, AreNoEpsilons) {
  const auto is_learnt = [](const std::string& name, double value, const char* next) {
    ScalarModel model;
    const auto sum = model.node("Add", {model.node("Abs", {model.x}), model.named(name, value)});
    return !model.scalars_learnt(model.node(next, {sum})).empty();
  };
  for (const char* next : {"Sqrt", "Log", "Reciprocal"}) {
    EXPECT_FALSE(is_learnt("w", 1e-5, next)) << next;
    EXPECT_TRUE(is_learnt("w", 0.5, next)) << next;
  }
  EXPECT_FALSE(is_learnt("norm.epsilon", 1e-3, "Tanh"));
  EXPECT_TRUE(is_learnt("w", 1e-5, "Tanh"));
}

TEST(ScalarWeights, AreNoFillsBoundsOrSquares) {
  const auto is_learnt = [](const std::string& op, double value) {
    ScalarModel model;
    std::vector inputs{model.x, model.node("Cast", {model.named("w", value)}, {{"to", 1}})};
    if (op == "Where") inputs.insert(inputs.begin(), model.node("IsNaN", {model.x}));
    return !model.scalars_learnt(model.node(op, inputs)).empty();
  };
  EXPECT_FALSE(is_learnt("Where", 0));
  EXPECT_FALSE(is_learnt("Where", -100));
  EXPECT_TRUE(is_learnt("Where", 0.1));
  EXPECT_FALSE(is_learnt("Min", 6));
  EXPECT_FALSE(is_learnt("Clip", 0.1));
  EXPECT_FALSE(is_learnt("Pow", 2));
}

TEST(ScalarWeights, DecideNoShape) {
  ScalarModel model;
  const auto width = model.named("width", 3, {1});
  const auto size =
      model.node("Cast", {model.node("Sqrt", {model.node("Mul", {width, width})})}, {{"to", 7}});
  const auto shape = model.node("Concat", {model.weight(list({-1})), size}, {{"axis", 0}});
  const auto product =
      model.node("Mul", {model.node("Mul", {model.x, width}), model.named("w", 2)});
  // What asks only for the shape of a product doesn't depend on its factors.
  const auto same = model.node("Reshape", {product, model.node("Shape", {product})});
  EXPECT_THAT(model.scalars_learnt(model.node("Reshape", {same, shape})),
              testing::ElementsAre("w"));
}

TEST(ScalarWeights, HaveAGradient) {
  ScalarModel model;
  const auto inner = model.node("Sinh", {model.node("Mul", {model.x, model.named("before", 0.5)})});
  const auto outer = model.node("Mul", {inner, model.named("after", 0.5)});
  const auto is_above = model.node("Greater", {outer, model.named("threshold", 0.5)});
  EXPECT_THAT(model.scalars_learnt(model.node("Where", {is_above, outer, model.x})),
              testing::ElementsAre("after"));
}

// Its checkpoints hold them.
TEST(ScalarWeights, ThatVersion01LearntStillAre) {
  ScalarModel model;
  EXPECT_THAT(model.scalars_learnt(model.node("Add", {model.x, model.named("val_1", 1e-5, {1})})),
              testing::ElementsAre("val_1"));
}

}  // namespace
}  // namespace stepdown::test
