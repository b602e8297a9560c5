#include <omp.h>

#include <thread>

#include "tests/support/random_models.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

ModelWriter residual_block() {
  ModelWriter model;
  const auto conv = [&](const std::string& x, unsigned seed) {
    const auto sums = model.node("Conv", {x, model.weight(noise({32, 32, 3, 3}, seed))},
                                 {{"pads", Shape{1, 1, 1, 1}}});
    const auto row = [&](unsigned which) { return model.weight(noise({32}, seed + which)); };
    return model.node("BatchNormalization",
                      {sums, row(1), row(2), row(3), model.node("Exp", {row(4)})});
  };
  const auto first = model.node("Relu", {conv(model.input("x", {-1, 32, 12, 12}), 10)});
  const auto second = model.node("Relu", {conv(first, 20)});
  model.output(model.node("Relu", {model.node("Add", {conv(second, 30), first})}));
  return model;
}

// The kinds of primitive that oneDNN itself says it executed.
std::map<std::string, int> executed(const std::string& log) {
  std::map<std::string, int> counts;
  const std::string_view marker = ",exec,cpu,";
  for (std::size_t at = log.find(marker); at != std::string::npos; at = log.find(marker, at)) {
    at += marker.size();
    ++counts[log.substr(at, log.find(',', at) - at)];
  }
  return counts;
}

TEST(OneDnn, AResidualBlockIsOnlyItsConvolutionsAndPacksWeightsOnce) {
  const TemporaryFolder folder;
  const Path model = write_file(folder / "block.onnx", residual_block().bytes());
  const Finished bench = execute({"stepdown", "bench", model, "--backends", "onednn", "--seconds",
                                  "0", "--threads", "1", "--option", "onednn.kernels=library"},
                                 {{"ONEDNN_VERBOSE", "1"}});
  const std::size_t self_test_end = bench.out.rfind("info,");
  std::map<std::string, int> counts = executed(bench.out.substr(self_test_end));
  EXPECT_EQ(counts["convolution"], 2 * 3);
  EXPECT_EQ(counts["reorder"], 3);
  EXPECT_EQ(counts.size(), 2) << bench.out;
}

TEST(OneDnn, ManyThreadsShareOneSession) {
  const ModelWriter model = residual_block();
  const Session session = open(model.bytes(), only("onednn").set("threads", "1"));
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < 6; ++i) {
    threads.emplace_back([&, i] {
      const Feeds feeds{{"x", noise({1 + i % 2, 32, 12, 12}, i)}};
      const Tensor expected = result_of(model, feeds, only("reference"));
      for (int round = 0; round < 40; ++round) ASSERT_TRUE(close(run(session, feeds)[0], expected));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(OneDnn, LeavesTheHostsOpenMpSettingsAlone) {
  omp_set_num_threads(7);
  omp_set_dynamic(1);
  result_of(residual_block(), {{"x", noise({1, 32, 12, 12}, 1)}},
            only("onednn").set("threads", "2").set("backend_options", "onednn.kernels=library"));
  EXPECT_EQ(omp_get_max_threads(), 7);
  EXPECT_EQ(omp_get_dynamic(), 1);
}

TEST(OneDnn, AResidualThatIsReadLaterIsNotOverwritten) {
  ModelWriter model;
  const auto kernel = [&](double value) { return model.weight(floats({1, 1, 1}, {value})); };
  const auto x = model.input("x", {1, 1, 2});
  const auto doubled = model.node("Conv", {x, kernel(2)});
  const auto view = model.node("Reshape", {doubled, model.weight(list({2}))});
  const auto sum = model.node("Add", {model.node("Conv", {x, kernel(3)}), doubled});
  model.output(model.node("Sub", {sum, view}));
  EXPECT_TRUE(close(result_of(model, {{"x", floats({1, 1, 2}, {1, 10})}}, only("onednn")),
                    floats({1, 1, 2}, {3, 30})));
}

TEST(OneDnn, WhatItDeclinesRunsOnReferenceWithTheReason) {
  ModelWriter model;
  const auto x = model.input("x", {1, 1, 2}, STEPDOWN_FLOAT64);
  const auto weights = model.weight(floats({1, 1, 2}, {3, 4}, STEPDOWN_FLOAT64));
  model.output(model.node("Neg", {model.node("Conv", {x, weights})}));
  const Feeds feeds{{"x", floats({1, 1, 2}, {1, 2}, STEPDOWN_FLOAT64)}};
  const Session session = open(model.bytes(), {{"backends", "onednn"}});
  EXPECT_THAT(run(session, feeds)[0].reals(), testing::ElementsAre(-11));

  const Json entry = Json::parse(session.report())["placement"][0];
  EXPECT_EQ(entry["backend"], "reference:0");
  EXPECT_EQ(entry["declined"][0]["backend"], "onednn:0");
  EXPECT_EQ(entry["declined"][0]["reason"]["code"], "op.unsupported");
  EXPECT_EQ(entry["declined"][0]["reason"]["found"], "float64");
  EXPECT_EQ(placement(session)["neg1"], "onednn:0");

  const Reason strict = failure_of([&] { result_of(model, feeds, only("onednn")); });
  EXPECT_EQ(strict.code, "op.unsupported");
  EXPECT_THAT(strict.message, HasSubstr("'conv0' (Conv)"));
}

}  // namespace
}  // namespace stepdown::test
