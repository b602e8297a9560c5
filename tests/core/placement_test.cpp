// The chain, placement and copies, on a plugin with its own memory and a deferred queue.

#include <random>
#include <thread>

#include "tests/core/toy_device.hpp"
#include "tests/support/random_models.hpp"

namespace stepdown::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST_F(ToyDevice, ASteadyRunCopiesOnceEachWayWaitsOnceAndAllocatesNothing) {
  ModelWriter model;
  const auto shifted = model.node(
      "Add", {product(model, model.input("x", {-1, 2})), model.weight(floats({2}, {3, 1}))});
  model.output(product(model, model.node("Relu", {shifted})));
  const Session session = open(model.bytes(), chain("toy").set("strict", "on"));
  for (int round = 1; round <= 3; ++round) {
    EXPECT_THAT(run(session, feeds)[0].reals(), ElementsAre(1, 2));
    EXPECT_EQ(counters.uploads, round);
    EXPECT_EQ(counters.downloads, round);
    EXPECT_EQ(counters.waits, round);
  }
  EXPECT_EQ(counters.allocations, 1);
  EXPECT_EQ(counters.compilations, 1);
}

TEST_F(ToyDevice, WeightsGoUpOnceForAllPlansAndThePlanCacheIsBounded) {
  ModelWriter model;
  const auto turned = model.node("Transpose", {model.weight(noise({50, 20}, 1))});
  model.output(model.node("MatMul", {model.input("x", {-1, 20}), turned}));
  const Session session = open(model.bytes(), chain("toy"));
  for (std::int64_t rows = 1; rows <= 100; ++rows) run(session, {{"x", noise({rows, 20}, 2)}});
  EXPECT_EQ(counters.weight_uploads, 1);
  EXPECT_EQ(counters.live_programs, 64);
  run(session, {{"x", noise({100, 20}, 2)}});
  EXPECT_EQ(counters.compilations, 100);
}

TEST_F(ToyDevice, ANodeThatItDeclinesRunsOnTheHostBetweenTwoCopies) {
  const Session session = open(sandwich("Abs").bytes(), chain("toy"));
  EXPECT_THAT(run(session, feeds)[0].reals(), ElementsAre(8, 12));
  EXPECT_THAT(placement(session), ElementsAre(Pair("abs1", "reference:0"), Pair("matmul0", "toy:0"),
                                              Pair("matmul2", "toy:0")));
  EXPECT_EQ(counters.uploads, 2);
  EXPECT_EQ(counters.downloads, 2);
}

TEST_F(ToyDevice, TwoBackendsInOneDomainPassTensorsWithoutACopy) {
  folder.add_plugin("toy", "twin");
  const Session session = open(sandwich("Erf").bytes(), chain("toy,twin", "toy.without=erf"));
  EXPECT_TRUE(close(run(session, feeds)[0], floats({1, 2}, {4 * std::erf(-2), 6 * std::erf(-2)})));
  EXPECT_EQ(placement(session)["erf1"], "twin:0");
  EXPECT_EQ(counters.uploads, 1);
  EXPECT_EQ(counters.downloads, 1);
  EXPECT_EQ(counters.waits, 1);
}

TEST_F(ToyDevice, TwoDomainsMeetOnTheHost) {
  folder.add_plugin("toy", "twin");
  ModelWriter model;
  const auto wider = model.weight(floats({2, 3}, {1, 0, 1, 0, 1, 1}));
  model.output(model.node("MatMul", {product(model, model.input("x", {1, 2})), wider}));
  const Session session = open(model.bytes(), chain("toy:0,twin:1", "toy.without=odd"));
  EXPECT_THAT(run(session, feeds)[0].reals(), ElementsAre(-2, -2, -4));
  EXPECT_THAT(placement(session), ElementsAre(Pair("matmul0", "toy:0"), Pair("matmul1", "twin:1")));
}

TEST_F(ToyDevice, ACheapIslandStaysWithItsNeighbours) {
  const Session session = open(sandwich("Relu").bytes(), chain("toy,onednn", "toy.without=matmul"));
  EXPECT_THAT(run(session, {{"x", floats({1, 2}, {1, 0})}})[0].reals(), ElementsAre(7, 10));
  const Json relu = Json::parse(session.report())["placement"][1];
  EXPECT_EQ(relu["backend"], "onednn:0");
  EXPECT_EQ(relu["declined"][0]["reason"]["code"], "placement.not_worth_a_copy");
  EXPECT_EQ(counters.uploads, 0);
}

TEST_F(ToyDevice, ACompositeIsTakenApartForABackendThatHasTheParts) {
  ModelWriter model(20);
  model.output(model.node("Gelu", {model.input("x", {1, 2})}));
  const Session session = open(model.bytes(), chain("toy").set("strict", "on"));
  EXPECT_TRUE(close(run(session, feeds)[0], floats({1, 2}, {0.8413447, -0.1586553})));
  EXPECT_THAT(placement(session), ElementsAre(Pair("gelu0", "toy:0")));
}

TEST_F(ToyDevice, StrictLetsAPluginLeaveNonMaxSuppressionToTheHost) {
  ModelWriter model;
  model.output(
      model.node("NonMaxSuppression", {model.input("boxes", {1, 3, 4}),
                                       model.input("scores", {1, 1, 3}), model.weight(list({9}))}));
  const Feeds given{{"boxes", floats({1, 3, 4}, {0, 0, 1, 1, 0, 0, 1, 1, 5, 5, 6, 6})},
                    {"scores", floats({1, 1, 3}, {1, 3, 2})}};
  EXPECT_THAT(result_of(model, given, chain("toy").set("strict", "on")).integers(),
              ElementsAre(0, 0, 1, 0, 0, 2));
}

TEST_F(ToyDevice, AReshapeNeedsNeitherAKernelNorACopy) {
  ModelWriter model;
  const auto pairs = model.node("Reshape", {model.input("x", {4}), model.weight(list({2, 2}))});
  const auto flat = model.node("Flatten", {product(model, pairs)}, {{"axis", 0}});
  model.output(model.node("Unsqueeze", {model.node("Relu", {flat}), model.weight(list({0}))}));
  const Tensor y =
      result_of(model, {{"x", floats({4}, {1, 0, 0, -1})}}, chain("toy").set("strict", "on"));
  EXPECT_TRUE(close(y, floats({1, 1, 4}, {1, 2, 0, 0})));
  EXPECT_EQ(counters.uploads + counters.downloads, 2);
}

TEST_F(ToyDevice, ANodeRefusedAtCompileStepsDownWithAnEventAndOneMessage) {
  std::vector<std::string> lines;
  Options options = chain("toy,reference", "toy.refuse=erf");
  options.on_message([&](const std::string& line, const Reason&) { lines.push_back(line); });
  const Session session = open(sandwich("Erf").bytes(), options);
  EXPECT_TRUE(close(run(session, feeds)[0], floats({1, 2}, {4 * std::erf(-2), 6 * std::erf(-2)})));
  EXPECT_THAT(placement(session), ElementsAre(Pair("erf1", "reference:0"), Pair("matmul0", "toy:0"),
                                              Pair("matmul2", "toy:0")));
  const Json event = Json::parse(session.report())["events"].at(0);
  EXPECT_EQ(event["from"], "toy:0");
  EXPECT_EQ(event["to"], "reference:0");
  EXPECT_EQ(event["reason"]["message"], "Told to refuse.");

  run(session, {{"x", noise({3, 2}, 1)}});
  EXPECT_THAT(lines, ElementsAre(HasSubstr("using reference:0 instead of toy:0")));
}

TEST_F(ToyDevice, APlanTooLargeForItStepsDownBeforeAnythingIsAllocated) {
  const Feeds large{{"x", noise({100000, 2}, 1)}};
  const Session session = open(sandwich("Relu").bytes(), chain("toy,onednn"));
  EXPECT_TRUE(close(run(session, large)[0], result_of(sandwich("Relu"), large, only("reference"))));
  EXPECT_EQ(Json::parse(session.report())["events"].at(0)["reason"]["code"], "memory.over_budget");
  EXPECT_EQ(counters.allocations + counters.weight_uploads, 0);

  run(session, feeds);
  EXPECT_EQ(placement(session)["matmul0"], "toy:0");

  const Reason alone = failure_of([&] { result_of(sandwich("Relu"), large, chain("toy")); });
  EXPECT_EQ(alone.code, "backend.none_usable");
  EXPECT_THAT(alone.found, HasSubstr("memory.over_budget"));
}

TEST_F(ToyDevice, ABadIndexThatShowsOnlyAtTheWaitIsBlamedOnItsNode) {
  ModelWriter model;
  const auto ids = model.input("ids", {-1}, STEPDOWN_INT64);
  model.output(
      product(model, model.node("Gather", {model.weight(floats({2, 2}, {1, 0, 0, 1})), ids})));
  const Session session = open(model.bytes(), chain("toy"));
  const Reason reason = failure_of([&] { run(session, {{"ids", list({2})}}); });
  EXPECT_EQ(reason.code, "input.index");
  EXPECT_THAT(reason.message, HasSubstr("'gather0' (Gather)"));
  EXPECT_THAT(run(session, {{"ids", list({-1})}})[0].reals(), ElementsAre(3, 4));
}

TEST_F(ToyDevice, TensorsBetweenSubgraphsShareMemory) {
  ModelWriter model;
  std::string x = model.input("x", {1000, 2});
  for (int layer = 0; layer < 20; ++layer) x = model.node("Sin", {product(model, x)});
  result_of(model.output(x), {{"x", noise({1000, 2}, 1)}}, chain("toy"));
  // An input, an output and the scratch of one product. Small ones are rounded up to a power of
  // two.
  EXPECT_EQ(counters.largest_allocation, 3 * 8192);
}

TEST_F(ToyDevice, RandomGraphsSplitOverThreeDomainsMatchReference) {
  folder.add_plugin("toy", "twin");
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    ModelWriter model;
    std::vector<std::string> values{model.input("x", {2, 2})};
    const auto any = [&] { return values[random() % values.size()]; };
    const auto through_three_columns = [&](const std::string& x) {
      const auto wide = model.node("MatMul", {x, model.weight(noise({2, 3}, round))});
      return model.node("MatMul", {wide, model.weight(noise({3, 2}, round))});
    };
    for (int left = 12; left > 0; --left) {
      const std::string x = any();
      switch (random() % 5) {
        case 0: values.push_back(model.node("MatMul", {x, model.node("Erf", {any()})})); break;
        case 1: values.push_back(model.node("Add", {x, any()})); break;
        case 2: values.push_back(model.node("Sin", {x})); break;
        case 3:
          values.push_back(
              model.node("Flatten", {model.node("Unsqueeze", {x, model.weight(list({1}))})}));
          break;
        default: values.push_back(through_three_columns(x));
      }
      if (left == 1 || random() % 4 == 0) model.output(values.back());
    }
    expect_like_reference({model.bytes(), {{"x", noise({2, 2}, round)}}, std::to_string(round)},
                          chain("toy:0,twin:1,onednn", "toy.without=odd"));
  }
  EXPECT_GT(counters.waits, 400);
}

TEST_F(ToyDevice, EachOfManyThreadsGetsItsOwnQueueAndMemory) {
  const Session session = open(sandwich("Abs").bytes(), chain("toy"));
  std::vector<std::thread> threads;
  for (int i = 1; i <= 8; ++i) {
    threads.emplace_back([&, i] {
      for (int round = 0; round < 200; ++round) {
        ASSERT_THAT(run(session, {{"x", floats({1, 2}, {1.0 * i, 0})}})[0].reals(),
                    ElementsAre(7 * i, 10 * i));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_F(ToyDevice, AMisspeltBackendOrOptionSuggestsTheNearest) {
  const std::string model = sandwich("Abs").bytes();
  EXPECT_EQ(failure_of([&] { open(model, chain("onedn")); }).remedy, "Did you mean 'onednn'?");
  EXPECT_EQ(failure_of([&] { open(model, chain("toy", "tyo.without=erf")); }).remedy,
            "Did you mean 'toy'?");
  EXPECT_EQ(failure_of([&] { open(model, chain("onednn,toy", "toy.withuot=erf")); }).remedy,
            "Did you mean 'without'?");
  EXPECT_THAT(failure_of([&] { open(model, chain("toy:2")); }).found, HasSubstr("device.unknown"));
}

}  // namespace
}  // namespace stepdown::test
