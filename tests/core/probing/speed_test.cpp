// Devices that must prove their speed, or be named. The plugins are tests/plugins/fakes/paced.cpp,
// whose sleeps are many times as long as the work of the race.

#include <unistd.h>

#include "core/probe/race.hpp"
#include "core/probe/verdict_cache.hpp"
#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::EndsWith;
using testing::IsEmpty;
using testing::StartsWith;

class Speed : public testing::Test {
 protected:
  // The file's name gives the devices. `more` goes into the manifest.
  void install(const std::string& name, const std::string& devices, const Json& more) {
    files[name] = folder.add_plugin("paced", devices);
    Json manifest{{"name", name}, {"library", files[name].filename()}};
    manifest.update(more);
    write_file(folder / (name + ".plugin.json"), manifest.dump());
  }
  void install_gpu(const std::string& devices) { install("card", devices, {{"priority", 1000}}); }
  void install_slow_cpu() {
    install("slow", "cpu600", {{"priority", 900}, {"safe_in_host", true}});
  }

  Json info(const std::string& backends) const {
    return Json::parse(execute({"rtinfo", "--json"}, {{"STEPDOWN_BACKENDS", backends}}).out);
  }
  Json device(const std::string& backends, int index = 0) const {
    return backend_in(info(backends), "card")["devices"][index];
  }

  // Where a session runs a Relu.
  std::string runs_on(Options options) {
    options.on_message([&](const std::string& line, const Reason&) { warnings.push_back(line); });
    ModelWriter model;
    const Session session =
        open(model.output(model.node("Relu", {model.input("x", {2})})).bytes(), options);
    EXPECT_THAT(run(session, {{"x", floats({2}, {-0.5, 2})}})[0].reals(), ElementsAre(0, 2));
    return backends_of(session);
  }
  std::string runs_on(const char* backends) { return runs_on(Options{{"backends", backends}}); }

  std::vector<std::string> openings(const std::string& name = "card") const {
    const Path log = files.at(name).string() + ".log";
    return exists(log) ? lines_of(read_file(log)) : std::vector<std::string>();
  }

  TemporaryFolder folder;
  // The installed plugins' verdicts are kept from test to test.
  Path cache = std::getenv("STEPDOWN_CACHE_DIR");
  Variable path{"STEPDOWN_PLUGIN_PATH", folder.path()};
  Variable inner{"PACED_PLUGIN", build_folder() / "lib/stepdown/libstepdown_simd.so"};
  std::map<std::string, Path> files;
  std::vector<std::string> warnings;
};

TEST_F(Speed, AnEmulatedDeviceIsNeitherTestedNorTakenUntilItIsNamed) {
  install_gpu("emulated0");
  EXPECT_EQ(runs_on("card,simd"), "simd:0");
  const Json reason = device("card,simd")["reason"];
  EXPECT_EQ(reason["code"], "device.emulated");
  EXPECT_THAT(reason["remedy"], HasSubstr("STEPDOWN_BACKENDS=card:0"));
  EXPECT_THAT(execute({"rtinfo"}).out, HasSubstr("not used"));
  EXPECT_THAT(openings(), IsEmpty());

  EXPECT_EQ(execute({"rtinfo", "--require", "card:0"}).status, 0);
  EXPECT_THAT(openings(), testing::Not(IsEmpty()));
  EXPECT_EQ(runs_on("card:0,simd"), "card:0");
  EXPECT_EQ(runs_on("card,simd"), "simd:0");
  EXPECT_EQ(execute({"rtinfo", "--require", "card"}).status, 1);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Speed, CheckPluginTakesAnEmulatedDevice) {
  install_gpu("emulated0");
  const Json result = Json::parse(
      execute({"stepdown", "check-plugin", files["card"], "--json", "--timeout", "0.001"}).out);
  EXPECT_EQ(result["checks"][0]["passed"], true) << result;
}

TEST_F(Speed, ADeviceThatLosesTheRaceIsLeftOutQuietlyWithBothTimes) {
  install_gpu("raced600");
  EXPECT_EQ(runs_on("card,simd"), "simd:0");
  EXPECT_THAT(warnings, IsEmpty());

  const Json loser = device("card,simd");
  EXPECT_EQ(loser["reason"]["code"], "device.too_slow");
  EXPECT_THAT(loser["reason"]["found"],
              testing::MatchesRegex("[0-9.]+ ms .* and [0-9.]+ ms on simd:0 with .*"));
  EXPECT_THAT(loser["reason"]["remedy"], HasSubstr("STEPDOWN_BACKENDS=card:0"));
  EXPECT_GE(loser["race"]["seconds"], 0.6);
  EXPECT_EQ(openings().size(), 1) << "The race is cached, and a loser is not tested.";

  EXPECT_EQ(runs_on("card:0,simd"), "card:0");
  EXPECT_EQ(execute({"rtinfo", "--require", "card"}).status, 1);
}

TEST_F(Speed, TheRivalIsWhatTheChainWouldFallToAndTheFastestWinnerIsTaken) {
  install_gpu("raced200_raced0");
  install_slow_cpu();
  EXPECT_EQ(runs_on("card,slow,simd"), "card:1");
  const Json devices = backend_in(info("card,slow,simd"), "card")["devices"];
  EXPECT_EQ(devices[0]["usable"], true);
  EXPECT_EQ(devices[0]["race"]["rival"], "slow:0");
  EXPECT_EQ(device("card,simd,slow")["reason"]["code"], "device.too_slow");
}

TEST_F(Speed, TheRaceIsRunAgainWhenWhatEitherSideConsultedChanges) {
  install_gpu("raced0");
  install_slow_cpu();
  EXPECT_EQ(backend_in(info("card,slow"), "card")["probe"]["cached"], false);
  EXPECT_EQ(backend_in(info("card,slow"), "card")["probe"]["cached"], true);
  write_file(files["slow"], read_file(files["slow"]) + "patched");
  EXPECT_EQ(backend_in(info("card,slow"), "card")["probe"]["cached"], false);
}

TEST_F(Speed, AWrongAnswerACrashOrARefusalWinsNoRace) {
  install_gpu("racedwrong_racedcrash_racedpicky");
  const Json devices = backend_in(info("card,simd"), "card")["devices"];
  EXPECT_EQ(devices[0]["reason"]["code"], "selftest.wrong_result");
  EXPECT_EQ(devices[1]["reason"]["code"], "probe.crashed");
  EXPECT_THAT(devices[1]["reason"]["message"], HasSubstr("racing the CPU"));
  EXPECT_EQ(devices[2]["reason"]["code"], "device.too_slow");
}

TEST(Race, AWinThatABusyCpuCouldExplainIsNotKeptForLong) {
  const auto shelf_life_with = [](double cpu_share) {
    const core::Race race{.rival = {.plugin = "cpu"}, .contender = {.plugin = "gpu"}};
    const core::Verdict verdict = core::run_race({}, race, [&](const auto& tasks) {
      const double seconds = tasks[0].request.plugin == "cpu" ? 10 : 5;
      const core::Progress progress{.race_time = core::RaceTime{seconds}, .cpu_share = cpu_share};
      return std::vector{core::TaskRecord{.progress = {progress}}};
    });
    EXPECT_EQ(verdict.usable_device(), 0);
    return core::shelf_life(verdict, 0);
  };
  EXPECT_EQ(shelf_life_with(0.9), std::nullopt);
  EXPECT_EQ(shelf_life_with(0.3), 600);
}

TEST_F(Speed, ATierThatTheDeviceLacksIsShownAndIsNoFault) {
  install_gpu("plain");
  EXPECT_EQ(runs_on("card,simd"), "card:0");
  EXPECT_THAT(warnings, IsEmpty());
  const Json wings = device("card,simd")["tiers"].back();
  EXPECT_EQ(wings["name"], "wings");
  EXPECT_EQ(wings["usable"], false);
  EXPECT_EQ(wings["available"], false);
  EXPECT_EQ(wings["reason"]["code"], "tier.unavailable");
  EXPECT_THAT(execute({"rtinfo"}).out,
              testing::ContainsRegex("are on: legs\\.\\s+Tier 'wings' is off\\. It has no wings"));
}

TEST_F(Speed, ADeviceGetsItsOwnCacheFolderWhereverItIsOpened) {
  install_gpu("plain");
  EXPECT_EQ(runs_on("card"), "card:0");
  EXPECT_EQ(runs_on({{"backends", "card"}, {"isolate", "on"}}), "card:0");
  EXPECT_THAT(openings(),
              Contains(StartsWith("plain " + std::to_string(::getpid()) + " ")).Times(1));
  EXPECT_THAT(openings(), Each(EndsWith(" " + (cache / "card").string())));
  EXPECT_EQ(runs_on({{"backends", "card"}, {"cache_dir", ""}}), "card:0");
  EXPECT_THAT(openings().back(), EndsWith(" none"));
}

TEST_F(Speed, AStandbyBackendIsNotEvenProbedWhileAnEarlierOneHasAGpu) {
  install("card", "plain", {{"priority", 1000}, {"standby", true}});
  const Path toy = folder.add_plugin("toy", "toy");
  // The toy declines the node, so the chain is walked past it.
  EXPECT_THAT(runs_on({{"backend_options", "toy.without=relu"}, {"workers", "2"}, {"rank", "0"}}),
              testing::AnyOf("onednn:0", "simd:0"));
  EXPECT_EQ(backend_in(info("simd"), "card")["reason"]["code"], "backend.standby");
  EXPECT_THAT(openings(), IsEmpty());
  EXPECT_THAT(warnings, IsEmpty());
  EXPECT_EQ(runs_on({{"backend_options", "toy.without=relu"}, {"backends", "toy,card"}}), "card:0");

  std::filesystem::remove(toy);
  EXPECT_EQ(runs_on(Options()), "card:0");

  const Path npu = folder.add_plugin("flawed_npu", "npu");
  EXPECT_EQ(backend_in(info(""), "card")["usable"], true);
  std::filesystem::remove(npu);

  install("busy", "gpu", {{"priority", 2000}});
  EXPECT_THAT(runs_on(Options()), testing::AnyOf("onednn:0", "simd:0"));
  const Json all = info("");
  EXPECT_EQ(backend_in(all, "card")["reason"]["found"], "busy:0");
  EXPECT_NE(all["selected"], "card:0");
}

}  // namespace
}  // namespace stepdown::test
