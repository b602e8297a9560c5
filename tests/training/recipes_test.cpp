// Each recipe against PyTorch's weights, whole and resumed.

#include <cmath>

#include "tests/support/machine.hpp"
#include "tests/training/tagger.hpp"

namespace stepdown::test {
namespace {

using testing::ElementsAre;

std::vector<TaggerRecipe> all_recipes() {
  return {{"adamw", "classes", {.optimizer = "adamw"}},
          {"adamw_decay", "classes", {.optimizer = "adamw", .weight_decay = 0.5}},
          {"adamw_no_decay", "classes", {.optimizer = "adamw", .weight_decay = 0}},
          {"adam_decay", "classes", {.weight_decay = 0.5}},
          {"sgd_decay", "classes", {.optimizer = "sgd", .momentum = 0.9, .weight_decay = 0.5}},
          {"schedule", "classes", {.optimizer = "adamw", .weight_decay = 0.5}, true},
          {"clip", "classes", {.optimizer = "sgd", .clip_norm = 0.6}},
          {"accumulate", "classes", {.optimizer = "sgd", .momentum = 0.9, .accumulate = 3}},
          {"ignore", "some_classes", {.ignore_index = -100}},
          {"ignore_a_class", "classes", {.optimizer = "sgd", .ignore_index = 2}},
          {"bce", "chances", {.loss = "bce", .optimizer = "sgd"}},
          {"bce_ignore",
           "some_chances",
           {.loss = "bce", .optimizer = "sgd", .ignore_index = -100, .accumulate = 2}},
          whole_recipe()};
}

class Recipes : public testing::TestWithParam<std::string> {};

TEST_P(Recipes, GivePyTorchsLossesAndWeights) {
  for (const TaggerRecipe& recipe : all_recipes()) {
    SCOPED_TRACE(recipe.name);
    const Tagger tagger(recipe);
    Trainer trainer = tagger.trainer(only(GetParam()));
    const std::vector<double> losses = tagger.answer("losses").reals();
    for (int number = 0; number < Tagger::kSteps; ++number) {
      // PyTorch's is NaN where all the targets are ignored.
      const double wanted = std::isnan(losses[number]) ? 0 : losses[number];
      EXPECT_NEAR(tagger.step(trainer, number), wanted, 1e-5) << "step " << number;
    }
    tagger.expect_final_weights(trainer);
  }
}

TEST_P(Recipes, ResumeExactlyAfterAnyStep) {
  const TemporaryFolder folder;
  const Tagger tagger(whole_recipe());
  Trainer unbroken = tagger.trainer(only(GetParam()));
  tagger.train(unbroken, 0);
  unbroken.save_checkpoint(folder / "unbroken");
  for (int number = 0; number < Tagger::kSteps; ++number) {
    Trainer trainer = tagger.trainer(only(GetParam()));
    if (number > 0) trainer.load_checkpoint(folder / "resumed");
    tagger.step(trainer, number);
    trainer.save_checkpoint(folder / "resumed");
  }
  EXPECT_TRUE(read_file(folder / "resumed") == read_file(folder / "unbroken"));
}

// The statistics move in every step, and the weights in every third. Both are read back in between.
TEST_P(Recipes, AccumulatingMovesOnlyBatchNormsStatistics) {
  const TorchCase given("convolutional");
  Trainer trainer =
      given.trainer({.optimizer = "sgd", .learning_rate = 0.1, .accumulate = 3}, only(GetParam()));
  for (int step = 1; step <= 6; ++step) {
    const Weights before = copies_of(trainer.weights());
    given.step(trainer);
    for (const auto& [name, tensor] : copies_of(trainer.weights())) {
      SCOPED_TRACE(fmt::format("{} in step {}", name, step));
      if (name.find("running_") != std::string::npos) {
        EXPECT_NE(tensor.reals(), before.at(name).reals());
      } else if (step % 3 != 0) {
        EXPECT_EQ(tensor.reals(), before.at(name).reals());
      } else if (step == 6) {
        // Three equal batches teach what one does.
        EXPECT_TRUE(close(tensor, given.answers.at("sgd " + name), 1e-5));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Recipes, testing::ValuesIn(backends_under_test()),
                         [](const auto& backend) { return backend.param; });

// y = x + w, with w = 0.
ModelWriter shifted(std::int64_t size, const std::vector<std::string>& last_ops = {}) {
  ModelWriter model;
  const Tensor zeros = floats({size}, std::vector(size, 0.0));
  std::string y = model.node("Add", {model.input("x", {-1, size}), model.weight(zeros)});
  for (const std::string& op : last_ops) y = model.node(op, {y});
  model.output(y);
  return model;
}

std::vector<double> shift_of(Trainer& trainer) { return copy_of(trainer.weights()[0]).reals(); }

TEST(Accumulation, EndsItsGroupWhenItIsLoweredAndSurvivesABadStep) {
  Trainer trainer =
      trainer_of(shifted(1), {.loss = "mse", .optimizer = "sgd", .learning_rate = 0.5});
  const auto step = [&](double target) {
    trainer.step({view(floats({1, 1}, {0}))}, view(floats({1}, {target})));
  };
  // At this rate, an update takes the weight to the mean of its targets.
  step(8);
  trainer.set_accumulate(100);
  step(1);
  EXPECT_EQ(failure_of([&] { step(INFINITY); }).code, "train.diverged");
  step(2);
  EXPECT_THAT(shift_of(trainer), ElementsAre(8));
  const Json waiting = Json::parse(trainer.report())["training"];
  EXPECT_THAT((std::array{waiting["steps"], waiting["updates"], waiting["pending"]}),
              ElementsAre(3, 1, 2));

  trainer.set_accumulate(1);
  step(6);
  EXPECT_THAT(shift_of(trainer), ElementsAre(3));
  step(5);
  EXPECT_THAT(shift_of(trainer), ElementsAre(5));
  trainer.set_accumulate(2);
  step(10);
  step(20);
  EXPECT_THAT(shift_of(trainer), ElementsAre(15));
}

TEST(Settings, HoldFromTheNextStepAndABadOneChangesNothing) {
  Trainer trainer =
      trainer_of(shifted(1), {.loss = "mse", .optimizer = "sgd", .learning_rate = 0.5});
  const auto after_step_to = [&](double target) {
    trainer.step({view(floats({1, 1}, {0}))}, view(floats({1}, {target})));
    return shift_of(trainer)[0];
  };
  EXPECT_EQ(after_step_to(8), 8);
  trainer.set_weight_decay(0.5);
  EXPECT_EQ(after_step_to(8), 8 - 0.5 * 0.5 * 8);
  trainer.set_weight_decay(0);
  trainer.set_clip_norm(2);
  EXPECT_NEAR(after_step_to(100), 6 + 0.5 * 2, 1e-6);
  trainer.set_clip_norm(0);
  trainer.set_learning_rate(0);
  EXPECT_NEAR(after_step_to(100), 7, 1e-6);

  trainer.set_learning_rate(0.5);
  const auto refusal = [](const std::function<void()>& set) { return failure_of(set).line(); };
  EXPECT_THAT(refusal([&] { trainer.set_learning_rate(NAN); }), HasSubstr("'learning_rate'"));
  EXPECT_THAT(refusal([&] { trainer.set_weight_decay(-1); }), HasSubstr("'weight_decay'"));
  EXPECT_THAT(refusal([&] { trainer.set_clip_norm(-1); }), HasSubstr("'clip_norm'"));
  EXPECT_THAT(refusal([&] { trainer.set_accumulate(0); }), HasSubstr("'accumulate'"));
  EXPECT_THAT(refusal([&] { trainer.set_ignore_index(-100); }), HasSubstr("cross_entropy or bce"));
  EXPECT_EQ(trainer.learning_rate(), 0.5);
  EXPECT_EQ(after_step_to(3), 3);
}

TEST(Clipping, RefusesANormThatOverflows) {
  ModelWriter model;
  model.output(model.node("Mul", {model.input("x", {-1, 2}), model.weight(floats({2}, {0, 0}))}));
  Trainer trainer = trainer_of(model, {.loss = "mse", .optimizer = "sgd", .clip_norm = 1});
  EXPECT_EQ(failure_of([&] {
              trainer.step({view(floats({1, 2}, {1e30, 1}))}, view(floats({1, 2}, {1, 1})));
            }).code,
            "train.diverged");
}

TEST(IgnoredTargets, CountInNeitherLossNorAccuracyAndOthersAreStillChecked) {
  Trainer trainer = trainer_of(shifted(2));
  const Tensor x = floats({3, 2}, {0, std::log(3), 0, std::log(3), 0, std::log(3)});
  const auto scores = [&](const std::vector<std::int64_t>& targets) {
    return trainer.evaluate({view(x)}, view(list(targets)));
  };
  for (const std::int64_t mark : {255, -100})
    EXPECT_THAT(failure_of([&] { scores({1, mark, 0}); }).remedy, HasSubstr("ignore_index"));

  trainer.set_ignore_index(255);
  EXPECT_NEAR(scores({1, 255, 0}).loss, -(std::log(0.75) + std::log(0.25)) / 2, 1e-6);
  EXPECT_EQ(scores({1, 255, 0}).accuracy, 0.5);
  EXPECT_EQ(scores({255, 255, 255}).loss, 0);
  EXPECT_TRUE(std::isnan(scores({255, 255, 255}).accuracy));
  for (const std::int64_t wrong : {-1, 2})
    EXPECT_EQ(failure_of([&] { scores({1, 255, wrong}); }).code, "input.index");
  for (const Tensor& reals : {floats({3, 2}, {0, 1, 255, 255, 1, 0}), floats({3}, {1, 1, 0})}) {
    EXPECT_THAT(failure_of([&] { trainer.evaluate({view(x)}, view(reals)); }).remedy,
                HasSubstr("integers"));
  }
}

TEST(BinaryCrossEntropy, TakesScoresOrTheirSigmoidAndStaysFinite) {
  const Tensor x = floats({4, 1}, {0, std::log(3), -200, 200});
  for (const std::vector<std::string>& last : {std::vector<std::string>{},
                                               {"Sigmoid"},
                                               {"Sigmoid", "Squeeze"},
                                               {"Sigmoid", "Transpose"}}) {
    for (const Tensor& targets :
         {list({1, 1, 1, 1}), integers({4, 1}, {1, 1, 1, 1}, STEPDOWN_BOOL)}) {
      Trainer trainer =
          trainer_of(shifted(1, last), {.loss = "bce", .optimizer = "sgd", .learning_rate = 1});
      const Scores scores = trainer.step({view(x)}, view(targets));
      EXPECT_NEAR(scores.loss, (std::log(2) + std::log(4.0 / 3) + 200) / 4, 1e-5);
      EXPECT_EQ(scores.accuracy, 0.5);
      // The mean of 1 - sigmoid(x).
      EXPECT_NEAR(shift_of(trainer)[0], (0.5 + 0.25 + 1) / 4, 1e-6);
    }
  }
}

TEST(BinaryCrossEntropy, NamesTargetsAndModelsThatDontSuitIt) {
  const auto refusal = [](const ModelWriter& model, const Tensor& targets) {
    Trainer trainer = trainer_of(model, {.loss = "bce"});
    return failure_of([&] { trainer.step({view(floats({1, 2}, {0, 0}))}, view(targets)); }).line();
  };
  for (const double wrong : {2.0, -1.0, double{NAN}})
    EXPECT_THAT(refusal(shifted(2), floats({2}, {0, wrong})), HasSubstr("from 0 to 1"));
  EXPECT_THAT(refusal(shifted(2), list({1})), HasSubstr("input.shape"));
  EXPECT_THAT(refusal(shifted(2, {"Softmax"}), list({1, 0})), HasSubstr("ends in a softmax"));
}

}  // namespace
}  // namespace stepdown::test
