// What a plugin declares of itself: the limits of its memory, its version and its kind. The fake
// NPU fails any call that breaks its limits.

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::IsEmpty;

// Four products of x, each an output. All five tensors have `rows` rows of 256 bytes.
std::string four_products() {
  ModelWriter model;
  const std::string x = model.input("x", {-1, 64});
  for (unsigned seed = 1; seed <= 4; ++seed)
    model.output(model.node("MatMul", {x, model.weight(noise({64, 64}, seed))}));
  return model.bytes();
}

class Declarations : public testing::TestWithParam<const char*> {
 protected:
  // Its largest allocation is 64 KiB, and its alignment 512.
  Options on_tiny_npu() {
    folder.add_plugin("flawed_npu", "tiny");
    Options options{{"backends", "tiny,reference"}, {"isolate", GetParam()}};
    options.set("plugin_path", folder.path()).on_message({});
    return options;
  }

  static void expect_like_reference(const Session& session, const std::string& model,
                                    const Tensor& x) {
    const std::vector<Tensor> expected = run(open(model, only("reference")), {{"x", x}});
    const std::vector<Tensor> got = run(session, {{"x", x}});
    for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(close(got[i], expected[i]));
  }

  TemporaryFolder folder;
};

TEST_P(Declarations, TensorsThatOutgrowOneAllocationAreSpreadOverSeveral) {
  const Session session = open(four_products(), on_tiny_npu());
  for (const std::int64_t rows : {1, 3, 51, 52, 200, 256, 7}) {
    expect_like_reference(session, four_products(), noise({rows, 64}, 5));
    EXPECT_EQ(backends_of(session), "tiny:0") << rows;
  }
  EXPECT_THAT(events_of(session), IsEmpty());
}

TEST_P(Declarations, ATensorThatIsTooLargeGoesToTheNextBackend) {
  const Session session = open(four_products(), on_tiny_npu());
  expect_like_reference(session, four_products(), noise({256, 64}, 5));
  expect_like_reference(session, four_products(), noise({257, 64}, 5));
  EXPECT_EQ(backends_of(session), "reference:0");
  const Json reason = Json::parse(session.report())["placement"][0]["declined"][0]["reason"];
  EXPECT_EQ(reason["code"], "memory.over_budget");
  EXPECT_EQ(reason["required"], "at most 64.0 KiB");
}

TEST_P(Declarations, ASubgraphWithTooMuchScratchIsCutIntoSmallerOnes) {
  ModelWriter model;
  std::string value = model.input("x", {-1, 64});
  for (unsigned seed = 1; seed <= 7; ++seed)
    value = model.node("MatMul", {value, model.weight(noise({64, 64}, seed))});
  const Session session = open(model.output(value).bytes(), on_tiny_npu());
  // The fake gives each inner value its own scratch. At 200 rows there is room for one.
  for (const auto& [rows, subgraphs] : {std::pair(10, 1), std::pair(200, 4)}) {
    expect_like_reference(session, model.bytes(), noise({rows, 64}, 5));
    EXPECT_EQ(Json::parse(session.report())["subgraphs"],
              Json::array({{{"backend", "tiny:0"}, {"count", subgraphs}}}));
  }
  EXPECT_THAT(events_of(session), IsEmpty());
}

TEST_P(Declarations, ATrainersWeightsAreAlignedToo) {
  folder.add_plugin("flawed_npu", "npu");
  ModelWriter model;
  const std::string hidden =
      model.node("MatMul", {model.input("x", {-1, 3}), model.weight(noise({3, 5}, 1))});
  model.output(
      model.node("MatMul", {model.node("Tanh", {hidden}), model.weight(noise({5, 2}, 2))}));
  const std::string bytes = model.bytes();
  const std::vector<float> x{1, 2, 3, -1, 0, 1};
  const std::vector<std::int64_t> labels{0, 1};
  const auto third_loss = [&](const std::string& backends) {
    Trainer trainer(std::as_bytes(std::span(bytes)), {},
                    Options({{"backends", backends}, {"isolate", GetParam()}})
                        .set("plugin_path", folder.path()));
    double loss = 0;
    for (int step = 0; step < 3; ++step)
      loss = trainer.step({TensorView::of("x", {2, 3}, x)}, TensorView::of("", {2}, labels)).loss;
    const Json report = Json::parse(trainer.report());
    EXPECT_THAT(report["events"], IsEmpty());
    EXPECT_THAT(report["placement"].dump(),
                HasSubstr(R"("backend":")" + backends + ":0\",\"declined\":[]"));
    return loss;
  };
  EXPECT_NEAR(third_loss("npu"), third_loss("reference"), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Isolate, Declarations, testing::Values("off", "on"),
                         [](const auto& value) { return value.param; });

// Erf is cheap, and the device declines it. In a worker, the CPU's plugin has memory of its own
// too.
TEST(IsolatedCpuPlugin, KeepsTheCheapNodesBetweenThoseOfADevice) {
  const TemporaryFolder folder;
  folder.add_plugin("flawed_npu", "npu");
  ModelWriter model;
  const std::string weight = model.weight(noise({64, 64}, 1));
  const std::string erf =
      model.node("Erf", {model.node("MatMul", {model.input("x", {8, 64}), weight})});
  model.output(model.node("MatMul", {erf, weight}));
  const Session session = open(
      model.bytes(),
      Options({{"backends", "npu,simd"}, {"isolate", "on"}}).set("plugin_path", folder.path()));
  run(session, {{"x", noise({8, 64}, 2)}});
  EXPECT_EQ(placement(session).at(erf), "simd:0");
}

TEST(DeclarationsInRtinfo, AreShown) {
  const TemporaryFolder folder;
  folder.add_plugin("flawed_npu", "npu");
  const Variable path("STEPDOWN_PLUGIN_PATH", folder.path());
  EXPECT_THAT(execute({"rtinfo"}).out, HasSubstr("NPU 0  Flawed NPU; plugin 2.5.1"));
  const Json backend = backend_in(Json::parse(execute({"rtinfo", "--json"}).out), "npu");
  EXPECT_EQ(backend["version"], "2.5.1");
  EXPECT_EQ(backend["devices"][0]["kind"], "NPU");
  EXPECT_EQ(backend["devices"][0]["alignment"], 512);
  EXPECT_EQ(backend["devices"][0]["max_allocation_bytes"], 256 << 20);
}

}  // namespace
}  // namespace stepdown::test
