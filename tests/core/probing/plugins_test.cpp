// Plugins that misbehave, with this process as the host.

#include <unistd.h>

#include <csignal>

#include "tests/core/probing/rogue.hpp"

namespace stepdown::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Not;

struct Attempt {
  std::string backend;  // That ran the model.
  std::vector<Reason> told;
};

Attempt try_relu(const Rogue& rogue, const std::string& timeout = "30") {
  Attempt attempt;
  Options options{{"plugin_path", rogue.folder.path()},
                  {"backends", rogue.name + ",reference"},
                  {"probe_timeout", timeout}};
  options.on_message([&](const std::string&, const Reason& why) { attempt.told.push_back(why); });
  ModelWriter model;
  model.output(model.node("Relu", {model.input("x", {2})}));
  const Session session = open(model.bytes(), options);
  EXPECT_THAT(run(session, {{"x", floats({2}, {-0.5, 2})}})[0].reals(), ElementsAre(0, 2));
  attempt.backend = placement(session).at("relu0");
  return attempt;
}

bool is_running(const std::string& id) {
  const Path status = Path("/proc") / id / "stat";
  return exists(status) && read_file(status).find(") Z ") == std::string::npos;
}

struct Case {
  std::string manner;
  std::string code;
  std::vector<std::string> says;
};

void PrintTo(const Case& each, std::ostream* out) { *out << each.manner; }

class BadPlugins : public testing::TestWithParam<Case> {};

TEST_P(BadPlugins, NeverEnterTheHostAndAreExplained) {
  const Rogue rogue(GetParam().manner);
  const Attempt attempt = try_relu(rogue, GetParam().code == "probe.timed_out" ? "1.5" : "30");
  EXPECT_EQ(attempt.backend, "reference:0");
  ASSERT_EQ(attempt.told.size(), 1);
  EXPECT_EQ(attempt.told[0].code, GetParam().code);
  for (const std::string& words : GetParam().says) {
    EXPECT_THAT(attempt.told[0].line(), HasSubstr(words));
  }
  EXPECT_LT(attempt.told[0].line().size(), 800);
  EXPECT_THAT(rogue.processes(), Not(Contains(std::to_string(::getpid()))));
  ASSERT_FALSE(rogue.processes().empty());
  if (rogue.name.starts_with("killparent")) return;  // The system ends that one, in its own time.
  for (const std::string& id : rogue.processes()) EXPECT_FALSE(is_running(id)) << id;
}

INSTANTIATE_TEST_SUITE_P(
    That, BadPlugins,
    testing::Values(
        Case{"segv_loading", "probe.crashed", {"SIGSEGV", "while loading the plugin"}},
        Case{"abort_listing", "probe.crashed", {"SIGABRT", "waking the rogue", "[2Jno luck"}},
        Case{"segv_opening", "probe.crashed", {"while opening the device"}},
        Case{"segv_running", "probe.crashed", {"while testing Relu"}},
        Case{"segv_exiting", "probe.crashed", {"while exiting"}},
        Case{"exit_loading", "probe.crashed", {"exit status 0"}},
        Case{"exit_running", "probe.crashed", {"exit status 0", "while testing Relu"}},
        Case{"killparent_listing", "probe.crashed", {"stepdown-worker was killed"}},
        Case{"sigill_running", "cpu.unsupported", {"SIGILL"}},
        Case{"hang_loading", "probe.timed_out", {"1.5 s", "while loading the plugin"}},
        Case{"hang_running", "probe.timed_out", {"while testing Relu"}},
        Case{"flood_listing", "probe.timed_out", {"xxxx"}},
        Case{"future", "plugin.abi_mismatch", {"Stepdown ABI 2 or newer"}},
        Case{"ancient", "plugin.abi_mismatch", {"plugin ABI 0", "Rebuild"}},
        Case{"partial", "plugin.invalid", {"lacks a function"}},
        Case{"tableless", "plugin.invalid", {"no table"}},
        Case{"wrong", "selftest.wrong_result", {"Relu in float32"}},
        Case{"imprecise", "selftest.wrong_result", {"give or take"}},
        Case{"lazy", "selftest.wrong_result", {"nan"}},
        Case{"failing", "selftest.failed", {"no code can be generated", "plugin's authors"}},
        Case{"idle", "selftest.nothing_claimed", {"not Relu"}}),
    [](const auto& each) { return each.param.manner; });

TEST(OddPlugins, ThatComputeRightlyAreUsed) {
  for (const char* manner : {"good", "newer", "frank"}) {
    const Attempt attempt = try_relu(Rogue(manner));
    EXPECT_EQ(attempt.backend, manner + std::string(":0"));
    EXPECT_TRUE(attempt.told.empty());
  }
}

TEST(OddPlugins, OneBadDeviceDoesNotCondemnItsNeighbour) {
  const Rogue rogue("segv_first");
  EXPECT_EQ(try_relu(rogue).backend, "segv_first:1");
  EXPECT_EQ(rogue.entry()["devices"][0]["reason"]["code"], "probe.crashed");
}

TEST(OddPlugins, TwentyMegabytesOfOutputReachNeitherTheUserNorTheCache) {
  const Rogue rogue("chatter_listing");
  const Finished info = rogue.start({"rtinfo", "--json"});
  EXPECT_EQ(Json::parse(info.out)["selected"], "chatter_listing:0");
  EXPECT_LT(info.out.size() + info.err.size(), 50000);
}

TEST(OddPlugins, AChildThatIsLeftBehindIsEndedAndDelaysNothing) {
  const Rogue rogue("orphan_listing");
  // Waiting for the child's pipes to close would outlast the test.
  EXPECT_EQ(rogue.entry({{"STEPDOWN_PROBE_TIMEOUT", "86400"}})["usable"], true);
  ASSERT_EQ(rogue.processes(".children").size(), 1);
  EXPECT_FALSE(is_running(rogue.processes(".children")[0]));
}

TEST(OddPlugins, LastWordsCannotDriveTheTerminal) {
  EXPECT_THAT(Rogue("abort_listing").start({"rtinfo", "-v"}).out,
              testing::AllOf(HasSubstr("no luck"), Not(HasSubstr("\033"))));
}

TEST(OddPlugins, FilesThatAreNoPluginsAreToldApart) {
  const Rogue rogue("good");
  const std::string whole = read_file(rogue.file);
  std::string for_arm = whole;
  for_arm[18] = static_cast<char>(whole[18] == 62 ? 183 : 62);  // e_machine
  const std::pair<std::string, std::string> cases[] = {
      {whole.substr(0, 9000), "cut short"},
      {"", "not a shared library"},
      {for_arm, "is built for"},
      {read_file(build_folder() / "lib/libstepdown.so"), "no stepdown_plugin_entry"}};
  for (const auto& [contents, words] : cases) {
    write_file(rogue.file, contents);
    const Attempt attempt = try_relu(rogue);
    ASSERT_EQ(attempt.told.size(), 1);
    EXPECT_EQ(attempt.told[0].code, "plugin.invalid");
    EXPECT_THAT(attempt.told[0].found, HasSubstr(words));
  }
}

TEST(OddPlugins, TheLibraryThatOneLacksIsNamed) {
  const Rogue rogue("good");
  const std::string whole = read_file(rogue.file);
  const auto told = [&](const std::string& name, const std::string& other) {
    write_file(rogue.file, std::string(whole).replace(whole.find(name), name.size(), other));
    return try_relu(rogue).told.at(0);
  };
  const Reason missing = told("libc.so.6", "libq.so.6");
  EXPECT_EQ(missing.code, "library.missing");
  EXPECT_EQ(missing.required, "libq.so.6");
  EXPECT_THAT(told("CXXABI_1.3", "CXXABI_9.9").line(),
              testing::AllOf(HasSubstr("libstdc++"), HasSubstr("CXXABI_9.9"),
                             Not(HasSubstr("boost")), Not(HasSubstr("library.missing"))));
}

TEST(Listing, LoadsNoPluginIntoTheHost) {
  const Rogue rogue("good");
  const Json info = Json::parse(backends({{"plugin_path", rogue.folder.path()}}));
  EXPECT_EQ(info["selected"], "good:0");
  EXPECT_THAT(rogue.processes(), Not(Contains(std::to_string(::getpid()))));
}

TEST(Listing, ASessionProbesOnlyAsFarAsItNeeds) {
  const Rogue rogue("segv_loading");
  ModelWriter model;
  model.output(model.node("Relu", {model.input("x", {2})}));
  result_of(model, {{"x", floats({2}, {1, 2})}},
            {{"plugin_path", rogue.folder.path()}, {"backends", "onednn,segv_loading"}});
  EXPECT_TRUE(rogue.processes().empty());
}

}  // namespace
}  // namespace stepdown::test
