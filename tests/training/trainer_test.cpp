// What a trainer takes, refuses and writes.

#include <cmath>

#include "tests/support/architectures.hpp"
#include "tests/training/cases.hpp"

namespace stepdown::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;

std::vector<std::string> learnt_by(const Trainer& trainer) {
  return Json::parse(trainer.report())["training"]["weights"];
}

TEST(Trainer, ScoresAreMeansOverTheBatchWithOrWithoutAFinalSoftmax) {
  for (const char* last : {"Identity", "Softmax", "LogSoftmax"}) {
    ModelWriter model;
    model.output(model.node(
        last, {model.node("Add", {model.input("x", {-1, 2}), model.weight(floats({2}, {0, 0}))})}));
    Trainer trainer = trainer_of(model, {.optimizer = "sgd", .learning_rate = 1});
    const Tensor x = floats({2, 2}, {0, std::log(3), 0, std::log(3)});
    for (const Tensor& targets : {integers({2}, {1, 0}, STEPDOWN_UINT8), integers({2, 1}, {1, 0}),
                                  floats({2, 2}, {0, 1, 1, 0})}) {
      const Scores scores = trainer.evaluate({view(x)}, view(targets));
      EXPECT_NEAR(scores.loss, -(std::log(0.75) + std::log(0.25)) / 2, 1e-6);
      EXPECT_EQ(scores.accuracy, 0.5);
    }
    trainer.step({view(x)}, view(list({1, 0})));
    EXPECT_TRUE(close(weights_of(trainer).at("weight0"), floats({2}, {0.25, -0.25})));
  }
}

// PyTorch's running mean after these two calls of one module.
TEST(Trainer, ABatchNormThatIsUsedTwiceTracksBothUses) {
  ModelWriter model;
  const auto one = [&](double value) { return model.weight(floats({1}, {value})); };
  const std::array weights{one(1), one(0), one(0), one(1)};
  const auto use = [&](const std::string& x) {
    return model.node("BatchNormalization", {x, weights[0], weights[1], weights[2], weights[3]},
                      {{"training_mode", 1}});
  };
  const std::string x = model.input("x", {2, 1});
  const std::string first = use(x);
  const std::string second = use(model.node("Add", {x, model.scalar(10)}));
  Trainer trainer = trainer_of(model.output(model.node("Add", {first, second})), {.loss = "mse"});
  const Tensor batch = floats({2, 1}, {0, 2});
  trainer.step({view(batch)}, view(batch));
  EXPECT_TRUE(close(weights_of(trainer).at(weights[2]), floats({1}, {0.9 * 0.1 + 0.1 * 11})));

  const TemporaryFolder folder;
  trainer.set_note("halfway");
  trainer.save_checkpoint(folder / "checkpoint");
  Trainer resumed = trainer_of(model, {.loss = "mse"});
  resumed.load_checkpoint(folder / "checkpoint");
  EXPECT_EQ(resumed.evaluate({view(batch)}, view(batch)).loss,
            trainer.evaluate({view(batch)}, view(batch)).loss);
  EXPECT_EQ(Json::parse(resumed.report())["training"]["note"], "halfway");
}

TEST(Trainer, AnExportForOneExampleTakesAnyBatchOrSaysWhyNot) {
  const auto flattened = [](const Shape& shape) {
    ModelWriter model;
    const auto rows =
        model.node("Reshape", {model.input("x", {1, 2, 2}), model.weight(list(shape))});
    return trainer_of(
        model.output(model.node("MatMul", {rows, model.weight(floats({4, 1}, {1, 1, 1, 1}))})),
        {.loss = "mse"});
  };
  const Tensor x = floats({2, 2, 2}, {1, 0, 0, 0, 1, 1, 1, 0});
  EXPECT_EQ(flattened({1, -1}).step({view(x)}, view(floats({2}, {0, 0}))).loss, 5);
  EXPECT_THAT(failure_of([&] {
                flattened({4}).step({view(x)}, view(floats({2}, {0, 0})));
              }).remedy,
              HasSubstr("exported for a batch of 1"));
}

TEST(Trainer, BadTargetsAndSettingsAreNamed) {
  const TorchCase given("encoder");
  Trainer trainer = given.trainer();
  const auto code = [&](const Tensor& targets) {
    return failure_of([&] { trainer.step({view(given.x)}, view(targets)); }).code;
  };
  EXPECT_EQ(code(list({0, 1, 2, 3})), "input.index");
  EXPECT_EQ(code(list({0, 1, 2, -1})), "input.index");
  EXPECT_EQ(code(list({0, 1, 2})), "input.shape");
  EXPECT_EQ(code(floats({4}, {0, 1, 2, 0})), "input.shape");
  EXPECT_EQ(code(list({})), "input.shape");
  EXPECT_EQ(Json::parse(trainer.report())["training"]["steps"], 0);
  const auto refusal = [&](const Training& training) {
    return failure_of([&] { static_cast<void>(given.trainer(training)); }).line();
  };
  EXPECT_THAT(refusal({.optimizer = "adamm"}), HasSubstr("Did you mean 'adam'"));
  EXPECT_THAT(refusal({.learning_rate = -1}), HasSubstr("learning_rate"));
  EXPECT_THAT(refusal({.momentum = 0.9}), HasSubstr("sgd"));
  EXPECT_THAT(refusal({.frozen = {"head.wieght"}}), HasSubstr("Did you mean 'head.weight'"));
  EXPECT_THAT(refusal({.frozen = {"*"}}), HasSubstr("train.no_weights"));
}

TEST(Trainer, FrozenWeightsStayAndEqualOnesPart) {
  ModelWriter model;
  const auto first = model.weight(floats({2}, {1, 1}));
  const auto scaled = model.node("Mul", {model.node("Mul", {model.input("x", {-1, 2}), first}),
                                         model.weight(floats({2}, {2, 2}))});
  model.output(model.node("Add", {scaled, model.node("Identity", {first})}));
  Trainer trainer = trainer_of(
      model, {.loss = "mse", .optimizer = "sgd", .learning_rate = 1, .frozen = {"w*t1"}});
  EXPECT_THAT(learnt_by(trainer), ElementsAre("weight0", "identity2"));
  trainer.step({view(floats({1, 2}, {1, 0}))}, view(floats({1, 2}, {0, 0})));
  expect_close(weights_of(trainer),
               {{"weight0", floats({2}, {-5, 1})},
                {"weight1", floats({2}, {2, 2})},
                {"identity2", floats({2}, {-2, 0})}},
               0);
}

TEST(Trainer, AnOpWithoutAGradientIsNamedAtOnceUnlessNoWeightLiesBeforeIt) {
  ModelWriter model;
  const auto inner = model.node("Mul", {model.input("x", {-1, 2}), model.weight(noise({2}, 1))});
  model.output(model.node(
      "Add", {model.node("Asinh", {model.node("Sinh", {inner})}), model.weight(noise({2}, 2))}));
  EXPECT_THAT(failure_of([&] { trainer_of(model); }).line(),
              AllOf(HasSubstr("train.no_gradient"),
                    HasSubstr("Sinh at node 'sinh1'; Asinh at node 'asinh2'")));
  EXPECT_THAT(learnt_by(trainer_of(model, {.frozen = {"weight0"}})), ElementsAre("weight1"));
}

TEST(Trainer, AStepThatWouldSpoilTheWeightsIsNotTaken) {
  ModelWriter model;
  model.output(model.node(
      "Sqrt", {model.node("Add", {model.input("x", {-1, 2}), model.weight(floats({2}, {0, 0}))})}));
  Trainer trainer = trainer_of(model, {.loss = "mse"});
  // The second has a finite loss, but no finite gradient.
  for (const double bad : {-1, 0}) {
    EXPECT_EQ(failure_of([&] {
                trainer.step({view(floats({1, 2}, {bad, 1}))}, view(floats({1, 2}, {2, 2})));
              }).code,
              "train.diverged");
    EXPECT_THAT(weights_of(trainer).at("weight0").reals(), ElementsAre(0, 0));
  }
}

TEST(Trainer, DropoutFollowsTheSeedAndTheStepAndIsOffAfterwards) {
  ModelWriter model;
  const auto sum = model.node(
      "Add", {model.input("x", {-1, 400}), model.weight(floats({400}, std::vector(400, 1.0)))});
  model.output(model.node(
      "Dropout", {sum, model.scalar(0.5), model.weight(integers({}, {1}, STEPDOWN_BOOL))}));
  const Tensor zeros = floats({1, 400}, std::vector(400, 0.0));
  // A weight that is kept falls from 1 to 0, and the others stay.
  const auto left = [&](std::uint64_t seed, const char* backend, int steps) {
    Trainer trainer =
        trainer_of(model, {.loss = "mse", .optimizer = "sgd", .learning_rate = 50, .seed = seed},
                   only(backend));
    EXPECT_EQ(trainer.evaluate({view(zeros)}, view(zeros)).loss, 1);
    const TemporaryFolder folder;
    trainer.save(folder / "m.onnx");
    EXPECT_THAT(run(Session(folder / "m.onnx"), {{"x", zeros}})[0].reals(), testing::Each(1));
    while (steps-- > 0) trainer.step({view(zeros)}, view(zeros));
    return weights_of(trainer).at("weight0").integers();
  };
  EXPECT_EQ(left(1, "onednn", 2), left(1, "reference", 2));
  EXPECT_NE(left(1, "onednn", 1), left(2, "onednn", 1));
  EXPECT_NEAR(static_cast<double>(std::ranges::count(left(1, "onednn", 1), 1)), 200, 40);
  EXPECT_NEAR(static_cast<double>(std::ranges::count(left(1, "onednn", 2), 1)), 100, 35);
}

TEST(Trainer, TheSavedModelScoresAsEvaluateDoesAndNeedsNoOtherFile) {
  const TemporaryFolder folder;
  const TorchCase given("convolutional");
  Trainer trainer(given.file, {.loss = "mse"});
  trainer.step({view(given.x)}, view(noise({4, 3}, 1)));
  trainer.save(folder / "m.onnx");
  EXPECT_LT(
      trainer.evaluate({view(given.x)}, view(run(Session(folder / "m.onnx"), {{"x", given.x}})[0]))
          .loss,
      1e-12);

  ModelWriter model;
  write_file(folder / "w.bin", std::string(16, 0));
  const auto sum = model.node(
      "Add", {model.input("x", {-1, 2}), model.external("a", {STEPDOWN_FLOAT32, {2}}, "w.bin", 0)});
  model.output(model.node("Add", {sum, model.external("b", {STEPDOWN_FLOAT32, {2}}, "w.bin", 8)}));
  Trainer outside(write_file(folder / "e.onnx", model.bytes()), {.frozen = {"b"}});
  EXPECT_EQ(weights_of(outside).size(), 2);
  EXPECT_EQ(failure_of([&] { outside.save(folder.path()); }).code, "file.unwritable");
}

TEST(Trainer, TheCommonArchitecturesLearnOnOneDnnAsOnReference) {
  for (const std::string name : {"LeNet", "MobileNetV2", "MiniLM"}) {
    SCOPED_TRACE(name);
    const Network network = architecture(name, STEPDOWN_FLOAT32, 3, true);
    std::vector<TensorView> inputs;
    for (const auto& [input, tensor] : network.feeds)
      inputs.emplace_back(view(tensor)).name = input;
    const Tensor targets = noise(run(open(network.bytes), network.feeds)[0].type().shape, 1);
    std::vector<double> gains;
    for (const char* backend : {"onednn", "reference"}) {
      Trainer trainer(std::as_bytes(std::span(network.bytes)), {.loss = "mse", .optimizer = "sgd"},
                      only(backend));
      const double before = trainer.step(inputs, view(targets)).loss;
      gains.push_back(before - trainer.evaluate(inputs, view(targets)).loss);
    }
    EXPECT_GT(gains[1], 0);
    EXPECT_NEAR(gains[0], gains[1], 1e-6 + 0.01 * gains[1]);
  }
}

}  // namespace
}  // namespace stepdown::test
