// stepdown check-plugin: our own plugins pass it, and each broken one fails the check meant for it.

#include "tests/support/machine.hpp"

namespace stepdown::test {
namespace {

struct Flaw {
  const char* fake;
  const char* name;
  const char* check;
  const char* says;
};

void PrintTo(const Flaw& flaw, std::ostream* out) { *out << flaw.name; }

constexpr Flaw kFlaws[] = {{"rogue", "segv_loading", "probe", "SIGSEGV"},
                           {"rogue", "future", "probe", "plugin.abi_mismatch"},
                           {"rogue", "wrong", "probe", "selftest.wrong_result"},
                           {"plain", "mute", "abi", "without one reason"},
                           {"flawed", "boasts", "abi", "unknown number"},
                           {"flawed", "miscounts", "ops", "The result is wrong"},
                           {"flawed", "overruns", "ops", "of output 0"},
                           {"flawed", "scribbles", "ops", "byte 0 of input"},
                           {"flawed", "crashes", "ops", "SIGSEGV"},
                           {"flawed", "hangs", "ops", "hung"},
                           {"flawed", "forgets", "graphs", "nan at element 0"},
                           {"flawed", "misleads", "programs", "traced a kernel"},
                           {"flawed", "persists", "failures", "STEPDOWN_CANCELLED"},
                           {"flawed", "races", "threads", "The result is wrong"},
                           {"flawed", "leaks", "leaks", "leak"},
                           {"flawed", "opens", "leaks", "files open"},
                           {"flawed", "deaf", "failures", "without a weight"},
                           {"flawed", "trusts", "failures", "STEPDOWN_BAD_INPUT"}};

class Flaws : public testing::TestWithParam<Flaw> {};

TEST_P(Flaws, FailTheirCheck) {
  const auto& [fake, name, check, says] = GetParam();
#ifdef __SANITIZE_ADDRESS__
  if (name == std::string("leaks")) GTEST_SKIP() << "The sanitizer fails its probe first.";
#endif
  const TemporaryFolder folder;
  const Finished run = execute({"stepdown", "check-plugin", folder.add_plugin(fake, name), "--json",
                                "--timeout", name == std::string("hangs") ? "5" : "120"});
  EXPECT_EQ(run.status, 1);
  const Json checks = Json::parse(run.out)["checks"];
  const auto first = std::find_if(checks.begin(), checks.end(),
                                  [](const Json& each) { return each["passed"] == false; });
  ASSERT_NE(first, checks.end());
  EXPECT_EQ((*first)["name"], check);
  EXPECT_THAT((*first)["reason"].dump(), HasSubstr(says));
}

INSTANTIATE_TEST_SUITE_P(Each, Flaws, testing::ValuesIn(kFlaws), testing::PrintToStringParamName());

TEST(CheckPlugin, PrintsASmallCase) {
  const TemporaryFolder folder;
  EXPECT_THAT(execute({"stepdown", "check-plugin", folder.add_plugin("flawed", "miscounts")}).out,
              testing::ContainsRegex("case +v0: float32 [0-9x]*1 = input \\[.*\\]\n +v1: float32 "
                                     "[0-9x]* = Relu\\(v0\\), an output\n"));
}

TEST(CheckPlugin, SaysWhyACheckWasNotStarted) {
  const TemporaryFolder folder;
  const Path plugin = folder.add_plugin("rogue", "nospawn_loading");
  const Finished run = execute({"stepdown", "check-plugin", plugin, "--json"});
  EXPECT_EQ(run.status, 1);
  const Json reason = Json::parse(run.out)["checks"].back()["reason"];
  EXPECT_EQ(reason["found"], "no new process: Too many open files");
  EXPECT_THAT(reason["message"], testing::Not(HasSubstr("stepdown-worker")));
  EXPECT_THAT(reason["remedy"], HasSubstr("open files"));
}

class Sound : public testing::TestWithParam<std::string> {};

TEST_P(Sound, PluginsPass) {
  const bool on_gpu = GetParam().starts_with("cu");
  const TemporaryFolder folder;
  const Path file = GetParam() == "sound"
                        ? folder.add_plugin("flawed", "sound")
                        : build_folder() / ("lib/stepdown/libstepdown_" + GetParam() + ".so");
  if (on_gpu && !exists(file)) GTEST_SKIP() << "Built without CUDA.";
  const Machine machine(on_gpu ? machine_descriptions().at("healthy") : Json::object());
  const Finished run = machine.start({"stepdown", "check-plugin", file, "--timeout", "600"});
  EXPECT_EQ(run.status, 0) << run.out;
  EXPECT_THAT(run.out,
              testing::ContainsRegex(
                  "ops +passed +[1-9][0-9]+ cases.*\ngraphs +passed +[1-9].*\nfailures +passed"));
}

INSTANTIATE_TEST_SUITE_P(Own, Sound, testing::Values("sound", "simd", "onednn", "cublas", "cudnn"),
                         [](const auto& name) { return name.param; });

}  // namespace
}  // namespace stepdown::test
