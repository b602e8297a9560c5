// How `precision=fast` reaches a plugin, with one that then rounds its Relu to float16.

#include "tests/core/probing/rogue.hpp"

namespace stepdown::test {
namespace {

// float16 has 11 bits, so it makes the first the second.
constexpr double kUnrounded = 2049;
constexpr double kRounded = 2048;

struct ReluRun {
  double result;
  Json report;
};

ReluRun run_relu(const Rogue& rogue, Options options) {
  ModelWriter model;
  model.output(model.node("Relu", {model.input("x", {1})}));
  options.set("plugin_path", rogue.folder.path()).set("cache_dir", rogue.cache.path());
  options.set("backends", rogue.name).set("strict", "on");
  const Session session = open(model.bytes(), options);
  const double result = run(session, {{"x", floats({1}, {kUnrounded})}})[0].reals()[0];
  return {result, Json::parse(session.report())};
}

// Null if it has none.
Json fast_tier_of(const Json& backend) {
  for (const Json& tier : backend["devices"][0]["tiers"]) {
    if (tier["name"] == "fast") return tier;
  }
  return {};
}

TEST(FastPrecision, ReachesAPluginHereOrInAWorkerAndIsReported) {
  const Rogue rogue("sound_fast");
  for (const char* isolate : {"off", "on"}) {
    const ReluRun exact = run_relu(rogue, {{"isolate", isolate}});
    EXPECT_EQ(exact.result, kUnrounded);
    EXPECT_EQ(exact.report["precision"], "exact");
    EXPECT_EQ(exact.report["placement"][0]["fast_format"], nullptr);

    const ReluRun fast = run_relu(rogue, {{"isolate", isolate}, {"precision", "fast"}});
    EXPECT_EQ(fast.result, kRounded);
    EXPECT_EQ(fast.report["precision"], "fast");
    EXPECT_EQ(fast.report["placement"][0]["fast_format"], "float16");
  }
}

TEST(FastPrecision, TheOptionBeatsTheVariable) {
  const Rogue rogue("sound_fast");
  const Variable variable("STEPDOWN_PRECISION", " Fast");
  EXPECT_EQ(run_relu(rogue, {}).result, kRounded);
  EXPECT_EQ(run_relu(rogue, {{"precision", "exact"}}).result, kUnrounded);
  EXPECT_EQ(failure_of([] { Options().set("precision", "half"); }).required, "exact or fast");
}

TEST(FastPrecision, IsNeverAskedOfADeviceWithoutAFormat) {
  const Rogue rogue("sound");
  const ReluRun fast = run_relu(rogue, {{"precision", "fast"}});
  EXPECT_EQ(fast.result, kUnrounded);
  EXPECT_EQ(fast.report["placement"][0]["fast_format"], nullptr);
}

TEST(FastPrecision, HasAVerdictOfItsOwnInTheCache) {
  const Rogue rogue("sound_fast");
  EXPECT_EQ(fast_tier_of(rogue.entry()), nullptr);
  for (const bool is_cached : {false, true}) {
    const Finished rtinfo = rogue.start({"rtinfo", "--json", "--precision", "fast"});
    const Json backend = backend_in(Json::parse(rtinfo.out), rogue.name);
    EXPECT_EQ(backend["probe"]["cached"], is_cached);
    EXPECT_EQ(backend["devices"][0]["fast_format"], "float16");
    EXPECT_EQ(fast_tier_of(backend)["usable"], true);
  }
}

TEST(FastPrecision, IsTurnedOffAloneIfItIsWrongOrCrashes) {
  for (const auto& [manner, code] : {std::pair("wrong_fast", "selftest.wrong_result"),
                                     std::pair("sigill_fast", "cpu.unsupported")}) {
    const Rogue rogue(manner);
    const Json backend = rogue.entry({{"STEPDOWN_PRECISION", "fast"}});
    EXPECT_EQ(backend["usable"], true);
    EXPECT_EQ(fast_tier_of(backend)["reason"]["code"], code);
    EXPECT_EQ(run_relu(rogue, {{"precision", "fast"}}).result, kUnrounded);
  }
}

TEST(FastPrecision, ExcusesNoErrorThatADeviceAlsoMakesWithoutIt) {
  const Json backend = Rogue("imprecise_fast").entry({{"STEPDOWN_PRECISION", "fast"}});
  EXPECT_EQ(backend["reason"]["code"], "selftest.wrong_result");
}

}  // namespace
}  // namespace stepdown::test
