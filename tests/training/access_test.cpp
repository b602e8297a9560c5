// A trainer's predictions and weights, without a file in between.

#include "tests/support/machine.hpp"
#include "tests/training/cases.hpp"

namespace stepdown::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;

TensorView named(const std::string& name, const Tensor& tensor) {
  TensorView made = view(tensor);
  made.name = name;
  return made;
}

class Access : public testing::TestWithParam<std::string> {};

TEST_P(Access, PredictionsAreThoseOfTheSavedModel) {
  const TemporaryFolder folder;
  const TorchCase given("convolutional");
  Trainer trainer = given.trainer({.learning_rate = 0.1}, only(GetParam()));
  for (int step = 0; step < 2; ++step) {
    given.step(trainer);
    trainer.save(folder / "m.onnx");
    const Tensor wanted = run(Session(folder / "m.onnx", only("reference")), {{"x", given.x}})[0];
    EXPECT_TRUE(close(copy_of(trainer.predict({view(given.x)})[0]), wanted, 1e-4));
  }
}

TEST_P(Access, WeightsThatAreSetAreLearntFromAndTheOptimiserGoesOn) {
  const TorchCase given("picked");
  Trainer trainer = given.trainer({.learning_rate = 0.1}, only(GetParam()));
  given.step(trainer);
  const Outputs after_one = trainer.weights();
  const Tensor other = noise(after_one[0].shape, 1);
  trainer.set_weights({named(after_one[0].name, other)});
  Weights wanted = copies_of(after_one);
  wanted[after_one[0].name] = other;
  expect_close(weights_of(trainer), wanted, 0);

  trainer.set_weights(after_one);
  given.step(trainer);
  for (const auto& [name, tensor] : copies_of(trainer.weights()))
    EXPECT_TRUE(close(tensor, given.answers.at("adam " + name), 1e-4)) << name;
}

INSTANTIATE_TEST_SUITE_P(Backends, Access, testing::ValuesIn(backends_under_test()),
                         [](const auto& backend) { return backend.param; });

TEST(Predictions, HaveEveryOutputAndLeaveTheReportWhole) {
  ModelWriter model;
  const auto weight = model.weight(floats({2}, {0, 0}));
  const auto sum = model.node("Add", {model.input("x", {1, 2}), weight});
  const auto negated = model.node("Neg", {model.node("Relu", {sum})});
  model.output(sum).output(negated).output(weight);
  Trainer trainer = trainer_of(model, {.loss = "mse", .optimizer = "sgd", .learning_rate = 1});
  const Tensor x = floats({2, 2}, {1, 2, 3, 4});
  EXPECT_THAT(copy_of(trainer.predict({view(x)}).named(negated)).reals(),
              ElementsAre(-1, -2, -3, -4));
  EXPECT_EQ(Json::parse(trainer.report())["placement"].size(), 3);

  trainer.step({view(floats({1, 2}, {0, 0}))}, view(floats({1, 2}, {10, 20})));
  const Outputs outputs = trainer.predict({view(x)});
  EXPECT_THAT(copy_of(outputs.named(sum)).reals(), ElementsAre(11, 22, 13, 24));
  EXPECT_THAT(copy_of(outputs.named(negated)).reals(), ElementsAre(-11, -22, -13, -24));
  EXPECT_THAT(copy_of(outputs.named(weight)).reals(), ElementsAre(10, 20));
  EXPECT_EQ(Json::parse(trainer.report())["placement"].size(), 1);
}

TEST(Predictions, NameAnOutputThatOnlyASessionComputes) {
  ModelWriter model;
  const auto sum = model.node("Add", {model.input("x", {-1, 2}), model.weight(noise({2}, 1))});
  model.output(sum).output(model.node("NonZero", {sum}));
  Trainer trainer = trainer_of(model, {.loss = "mse"});
  const Tensor x = noise({3, 2}, 2);
  EXPECT_THAT(failure_of([&] { static_cast<void>(trainer.predict({view(x)})); }).line(),
              AllOf(HasSubstr("NonZero"), HasSubstr("run it in a session")));
  EXPECT_GT(trainer.step({view(x)}, view(x)).loss, 0);
}

TEST(SetWeights, ConvertsFloatsAndSetsNoneIfOneIsWrong) {
  const TorchCase given("picked");
  Trainer trainer = given.trainer({.frozen = {"weights.*"}});
  const Tensor halves = floats({3, 2}, std::vector(6, 0.5), STEPDOWN_FLOAT64);
  const Weights before = weights_of(trainer);
  const auto refusal = [&](const std::string& name, const Tensor& values) {
    return failure_of([&] {
             trainer.set_weights({named("biases.2", halves), named(name, values)});
           })
        .line();
  };
  const Tensor fine = noise({3, 5}, 1);
  EXPECT_THAT(refusal("bases.1", fine), HasSubstr("Did you mean 'biases.1'"));
  EXPECT_THAT(refusal("weights.1", fine), HasSubstr("frozen"));
  EXPECT_THAT(refusal("biases.2", halves), HasSubstr("twice"));
  EXPECT_THAT(refusal("biases.1", noise({5, 3}, 1)), HasSubstr("float32 3x5"));
  EXPECT_THAT(refusal("biases.1", noise({3, 5}, 1, STEPDOWN_INT32)), HasSubstr("input.type"));
  EXPECT_THAT(refusal("biases.1", floats({3, 5}, std::vector(15, 1e300), STEPDOWN_FLOAT64)),
              HasSubstr("not finite"));
  expect_close(weights_of(trainer), before, 0);

  trainer.set_weights({named("biases.2", halves)});
  EXPECT_TRUE(close(weights_of(trainer).at("biases.2"), floats({3, 2}, halves.reals()), 0));
}

}  // namespace
}  // namespace stepdown::test
