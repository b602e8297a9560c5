// What a new shape costs a plugin, and calls that plan at once. The toy plugin does the counting.

#include <future>

#include "tests/core/toy_device.hpp"

namespace stepdown::test {
namespace {

class Planning : public ToyDevice {
 protected:
  // Each layer has a weight, a cache that grows by the layer's result, and a product with all that.
  static std::string decoder(int layers) {
    ModelWriter model;
    const std::string query = model.input("query", {80, 80});
    std::string x = model.node("MatMul", {model.input("x", {1, 80}), query});
    for (int i = 0; i < layers; ++i) {
      const std::string row = model.node("MatMul", {x, model.weight(noise({80, 80}, i))});
      const std::string past = model.input("past" + std::to_string(i), {-1, 80});
      const std::string present = model.node("Concat", {past, row}, {{"axis", 0}});
      model.output(present);
      const std::string scores = model.node("MatMul", {model.node("Relu", {present}), query});
      x = model.node("ReduceMean", {scores}, {{"axes", Shape{0}}});
    }
    return model.output(x).bytes();
  }

  static Feeds token(int layers, int past) {
    Feeds step{{"x", noise({1, 80}, past)}, {"query", noise({80, 80}, 1)}};
    for (int i = 0; i < layers; ++i)
      step.emplace_back("past" + std::to_string(i), noise({past, 80}, i));
    return step;
  }

  // A plain RNN is spelt out, so its plan grows with its input. The toy gets a part for each step.
  static std::string unrolled() {
    ModelWriter model;
    const std::string x = model.input("x", {-1, 1, 2});
    const std::string weights = model.weight(noise({1, 2, 2}, 1));
    return model.output(model.node("RNN", {x, weights, weights})).bytes();
  }

  static Feeds steps(std::int64_t count) { return {{"x", noise({count, 1, 2}, 1)}}; }
};

TEST_F(Planning, TheNextTokenCompilesOneBlockForAllLayers) {
  constexpr int kLayers = 5;
  const Session session = open(decoder(kLayers), chain("toy,reference"));
  const Session baseline = open(decoder(kLayers), only("reference"));
  for (int length = 20; length < 30; ++length) {
    const Feeds step = token(kLayers, length);
    counters.compilations = 0;
    EXPECT_TRUE(close(run(session, step).back(), run(baseline, step).back()));
    EXPECT_EQ(counters.compilations, length == 20 ? kLayers + 1 : 1);
  }
  EXPECT_EQ(counters.weight_uploads, kLayers);
  EXPECT_LE(counters.allocations, 3);  // Though each token needs more than the last.
}

TEST_F(Planning, ATraceNamesEachLayerThoughTheyShareAProgram) {
  const Session session = open(decoder(3), only("reference"));
  session.start_trace();
  run(session, token(3, 4));
  std::vector<std::string> names;
  const Json trace = Json::parse(session.stop_trace());
  for (const Json& event : trace["traceEvents"]) {
    if (event["cat"] == "kernel" && event["args"]["kernel"] == "Relu")
      names.push_back(event["name"]);
  }
  EXPECT_THAT(names, testing::ElementsAre("Relu relu3", "Relu relu8", "Relu relu13"));
}

// Each plan would keep its own, and no timeout could end the folding.
TEST_F(Planning, ALargeMaskIsComputedByTheBackendAndNotFolded) {
  for (const bool is_slice : {false, true}) {
    ModelWriter model;
    const std::string x = model.input("x", {-1, -1});
    const std::string shape = model.node("Shape", {x});
    const std::string table = model.weight(floats({400, 400}, std::vector(160000, 3.0)));
    const std::string threes = is_slice
                                   ? model.node("Slice", {table, model.weight(list({0, 0})), shape})
                                   : model.node("Expand", {model.scalar(3), shape});
    model.output(model.node("Add", {x, model.node("Trilu", {threes})}));
    const Session session = open(model.bytes(), only("reference"));
    for (const int size : {20, 21, 300, 301, 22}) {
      const std::vector zeros(std::size_t{1} * size * size, 0.0);
      const auto sums = run(session, {{"x", floats({size, size}, zeros)}})[0].reals();
      EXPECT_EQ(std::ranges::count(sums, 3), size * (size + 1) / 2);
      const bool runs_trilu =
          Json::parse(session.report())["placement"].dump().find("Trilu") != std::string::npos;
      EXPECT_EQ(runs_trilu, size >= 300) << size;
    }
  }
}

TEST_F(Planning, ProgramsGoWithTheirPlans) {
  const Session session = open(sandwich("Relu").bytes(), chain("toy"));
  for (int rows = 1; rows <= 300; ++rows) run(session, {{"x", noise({rows, 2}, 1)}});
  EXPECT_EQ(counters.live_programs, 64);
}

TEST_F(Planning, ALongOneLetsAShortOnePassAndIsCancelled) {
  const Session session = open(unrolled(), chain("toy,reference"));
  std::atomic<bool> is_planning = false;
  std::atomic<bool> has_passed = false;
  const auto is_cancelled = [&] {
    is_planning = true;
    return has_passed.load();
  };
  std::future<Reason> long_one = std::async(std::launch::async, [&] {
    return failure_of([&] { run(session, steps(100000), {.is_cancelled = is_cancelled}); });
  });
  EXPECT_TRUE(eventually([&] { return is_planning.load(); }));
  run(session, steps(3));
  has_passed = true;
  EXPECT_EQ(long_one.get().code, "run.cancelled");
  // Had the long plan been finished first, it would be the latest.
  EXPECT_LT(counters.compilations, 20);
  EXPECT_EQ(counters.live_programs, counters.compilations);
}

TEST_F(Planning, ATimeoutEndsItAndLeavesTheSessionAsItWas) {
  const Session session = open(unrolled(), chain("toy,reference"));
  const RunOptions briefly{.timeout = std::chrono::milliseconds(1)};
  EXPECT_EQ(failure_of([&] { run(session, steps(100000), briefly); }).code, "run.timed_out");
  EXPECT_EQ(counters.compilations, 0);
  EXPECT_TRUE(
      close(run(session, steps(5))[0], run(open(unrolled(), only("reference")), steps(5))[0]));
  EXPECT_THAT(events_of(session), testing::IsEmpty());
}

// Or calls with a timeout that is shorter than reading the weights would never get through.
TEST_F(Planning, WeightsThatACancelledCallHasReadAreNotReadAgain) {
  constexpr int kLayers = 1500;
  ModelWriter model;
  std::string x = model.input("x", {1, 2});
  for (int i = 0; i < kLayers; ++i)
    x = model.node("Tanh",
                   {model.node("MatMul", {x, model.weight(floats({2, 2}, {1, 0, 0, 1.0 * i}))})});
  const Session session = open(model.output(x).bytes(), chain("toy,reference"));
  const RunOptions once_begun{.is_cancelled = [&] { return counters.weight_uploads > 0; }};
  EXPECT_EQ(failure_of([&] { run(session, feeds, once_begun); }).code, "run.cancelled");
  run(session, feeds);
  EXPECT_EQ(counters.weight_uploads, kLayers);
}

// The toy has no quantised op, no cast and no subtraction.
TEST_F(Planning, APluginThatHasOnlyTheProductOfACompositeGetsThat) {
  ModelWriter model;
  const std::string x = model.input("x", {1, 2}, STEPDOWN_UINT8);
  const std::string weights = model.weight(integers({2, 2}, {1, 2, 3, 4}, STEPDOWN_INT8));
  const std::string zero = model.weight(integers({}, {1}, STEPDOWN_UINT8));
  model.output(model.node("Cast", {model.node("MatMulInteger", {x, weights, zero})},
                          {{"to", STEPDOWN_FLOAT32}}));
  const Session session = open(model.bytes(), chain("toy,reference"));
  EXPECT_THAT(run(session, {{"x", integers({1, 2}, {2, 11}, STEPDOWN_UINT8)}})[0].reals(),
              testing::ElementsAre(31, 42));
  EXPECT_EQ(counters.compilations, 1);
}

}  // namespace
}  // namespace stepdown::test
