// Plugins that are right but for float16, or but for a tier of their own.

#include <unistd.h>

#include "tests/core/probing/rogue.hpp"

namespace stepdown::test {
namespace {

// The code of each tier that is off, and "on" for the others.
std::map<std::string, std::string> tiers_of(const Json& backend) {
  std::map<std::string, std::string> tiers;
  for (const Json& tier : backend["devices"][0]["tiers"])
    tiers[tier["name"]] = tier["usable"] == true ? Json("on") : tier["reason"]["code"];
  return tiers;
}

std::string backend_for_relu(const Rogue& rogue, Type type) {
  ModelWriter model;
  model.output(model.node("Relu", {model.input("x", {2}, type)}));
  Options options{{"plugin_path", rogue.folder.path()}, {"backends", rogue.name + ",reference"}};
  const Session session = open(model.bytes(), options.on_message({}));
  EXPECT_THAT(run(session, {{"x", floats({2}, {-0.5, 2}, type)}})[0].reals(),
              testing::ElementsAre(0, 2));
  EXPECT_EQ(events_of(session).size(), type == STEPDOWN_FLOAT16 ? 1 : 0);
  return backends_of(session);
}

TEST(Tiers, ATypeThatIsWrongOrCrashesIsDeclinedAndTheDeviceKeepsTheRest) {
  for (const auto& [manner, code] : {std::pair("wrong_float16", "selftest.wrong_result"),
                                     std::pair("segv_float16", "probe.crashed")}) {
    const Rogue rogue(manner);
    EXPECT_EQ(tiers_of(rogue.entry()),
              (std::map<std::string, std::string>{
                  {"float32", "on"}, {"float16", code}, {"bfloat16", "on"}}));
    EXPECT_EQ(backend_for_relu(rogue, STEPDOWN_FLOAT32), rogue.name + ":0");
    EXPECT_EQ(backend_for_relu(rogue, STEPDOWN_BFLOAT16), rogue.name + ":0");
    EXPECT_EQ(backend_for_relu(rogue, STEPDOWN_FLOAT16), "reference:0");
  }
}

TEST(Tiers, AHangCostsTheTypesThatWereStillToBeTested) {
  const Rogue rogue("hang_float16");
  const Json backend = rogue.entry({{"STEPDOWN_PROBE_TIMEOUT", "3"}});
  EXPECT_EQ(backend["usable"], true);
  EXPECT_EQ(
      tiers_of(backend),
      (std::map<std::string, std::string>{
          {"float32", "on"}, {"float16", "probe.timed_out"}, {"bfloat16", "probe.timed_out"}}));
}

TEST(Tiers, OneThatAPluginOffersIsTurnedOffAloneAndTheSessionSaysWhy) {
  for (const auto& [manner, code] : {std::pair("wrong_tier", "selftest.wrong_result"),
                                     std::pair("segv_tier", "probe.crashed")}) {
    const Rogue rogue(manner);
    EXPECT_EQ(tiers_of(rogue.entry()),
              (std::map<std::string, std::string>{
                  {"float32", "on"}, {"early", "on"}, {"risky", code}, {"late", "on"}}));

    std::vector<Reason> told;
    Options options{{"plugin_path", rogue.folder.path()}, {"backends", rogue.name + ",reference"}};
    options.on_message([&](const std::string&, const Reason& reason) { told.push_back(reason); });
    ModelWriter model;
    const Session session =
        open(model.output(model.node("Relu", {model.input("x", {2})})).bytes(), options);
    EXPECT_THAT(run(session, {{"x", floats({2}, {-0.5, 2})}})[0].reals(),
                testing::ElementsAre(0, 2));
    EXPECT_EQ(backends_of(session), rogue.name + ":0");
    ASSERT_EQ(told.size(), 1);
    EXPECT_THAT(told[0].message, testing::HasSubstr("tier 'risky' is turned off"));
    const std::string this_process = std::to_string(::getpid());
    EXPECT_THAT(rogue.processes(".late"), testing::Contains(this_process));
    EXPECT_THAT(rogue.processes(".risky"), testing::Not(testing::Contains(this_process)));
  }
}

TEST(Tiers, ComeBackFromTheCache) {
  const Rogue rogue("wrong_float16");
  const Json fresh = rogue.entry();
  const Json cached = rogue.entry();
  EXPECT_EQ(cached["probe"]["cached"], true);
  EXPECT_EQ(cached["devices"], fresh["devices"]);
}

}  // namespace
}  // namespace stepdown::test
