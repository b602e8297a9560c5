#include "core/options/options.hpp"

#include "core/os/linux/cgroup.hpp"
#include "core/os/machine.hpp"
#include "core/plugin/catalog.hpp"
#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::ElementsAre;

TEST(Settings, AnOptionBeatsItsVariableAndAHostCanTurnVariablesOff) {
  const Variable threads("STEPDOWN_THREADS", "77");
  core::Options options;
  EXPECT_EQ(options.resolved().threads, 77);
  options.set("environment", "off");
  EXPECT_THAT(options.resolved().threads,
              testing::AllOf(testing::Ge(1), testing::Le(core::os::allowed_cpus())));
  options.set("environment", "on");
  options.set("threads", "5");
  EXPECT_EQ(options.resolved().threads, 5);
}

TEST(Settings, NamesIgnoreCaseAndSpaces) {
  core::Options options;
  options.set(" Backends", "cuDNN : 1, one DNN");
  ASSERT_EQ(options.backends.size(), 2);
  EXPECT_EQ(options.backends[0].text(), "cudnn:1");
  EXPECT_EQ(options.backends[1].text(), "onednn");
}

TEST(Settings, MistakesAreExplained) {
  const auto refusal = [](const char* name, const char* value) {
    return failure_of([&] { Options().set(name, value); });
  };
  EXPECT_EQ(refusal("treads", "2").remedy, "Did you mean 'threads'?");
  for (const char* value : {"0", "-1", "2.5", "many", "", "99999999999"}) {
    EXPECT_EQ(refusal("threads", value).code, "option.invalid") << value;
  }
  EXPECT_EQ(refusal("strict", "maybe").required, "on or off");
  EXPECT_EQ(refusal("backends", "cudnn:x").code, "option.invalid");
  EXPECT_EQ(refusal("backend_options", "tf32=on").required, "BACKEND.NAME=VALUE");

  const Variable threads("STEPDOWN_THREADS", "lots");
  EXPECT_THAT(failure_of([] { backends(); }).message, HasSubstr("STEPDOWN_THREADS"));
}

TEST(Cgroups, TheTightestLimitOnTheWayUpCounts) {
  const TemporaryFolder mount;
  write_file(mount / "job/cpu.max", "150000 100000\n");
  write_file(mount / "job/step/cpu.max", "max 100000\n");
  write_file(mount / "job/memory.max", "max\n");
  write_file(mount / "job/step/memory.max", "1048576\n");
  const auto limits = core::os::cgroup_limits("0::/job/step\n", mount.path());
  EXPECT_EQ(limits.cpus, 1.5);
  EXPECT_EQ(limits.memory, 1048576);
}

TEST(Cgroups, AreReadAlikeInALocaleThatGroupsThousandsWithSpaces) {
  struct French : std::numpunct<char> {
    [[nodiscard]] char do_decimal_point() const override { return ','; }
    [[nodiscard]] char do_thousands_sep() const override { return ' '; }
    [[nodiscard]] std::string do_grouping() const override { return "\3"; }
  };
  const TemporaryFolder mount;
  write_file(mount / "cpu.max", "150000 100000\n");
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new French()));
  EXPECT_EQ(core::os::cgroup_limits("0::/\n", mount.path()).cpus, 1.5);
  std::locale::global(before);
}

TEST(Cgroups, Version1InsideAContainer) {
  const TemporaryFolder mount;
  write_file(mount / "cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  write_file(mount / "cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(core::os::cgroup_limits("3:cpu,cpuacct:/docker/abc\n", mount.path()).cpus, 4);
  write_file(mount / "cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(core::os::cgroup_limits("3:cpu,cpuacct:/docker/abc\n", mount.path()).cpus,
            std::nullopt);
}

TEST(Catalog, AFolderThatCannotBeListedIsNotPassedOverInSilence) {
  const TemporaryFolder folder;
  std::filesystem::create_symlink("loop", folder / "loop");
  const std::vector<core::PluginEntry> found =
      core::find_plugins({folder / "absent", folder / "loop"});
  ASSERT_EQ(found.size(), 2);
  EXPECT_THAT(found[0].reason.value_or(Reason()).found, HasSubstr("loop"));
}

TEST(Catalog, ManifestsGiveNamesRanksAndReasonsWithoutLoadingAnything) {
  const TemporaryFolder first;
  const TemporaryFolder second;
  const auto manifest = [](const TemporaryFolder& folder, const std::string& name, int priority,
                           const std::string& more = "") {
    write_file(folder / (name + ".plugin.json"),
               R"({"name": ")" + name + R"(", "priority": )" + std::to_string(priority) +
                   R"(, "library": ")" + name + ".so\"" + more + "}");
  };
  manifest(first, "low", 1);
  write_file(first / "low.so", "");
  manifest(first, "gone", 3);
  manifest(second, "low", 9);
  manifest(second, "unbuilt", 2, R"(, "not_built": "Install it.")");
  write_file(second / "libstepdown_bare.so", "");
  write_file(second / "torn.plugin.json", R"({"name": "to)");
  write_file(second / "notes.txt", "");

  std::vector<std::string> rows;
  for (const core::PluginEntry& entry :
       core::find_plugins({first.path(), first / "absent", second.path()})) {
    rows.push_back(entry.name + (entry.reason ? " " + entry.reason->code : ""));
  }
  EXPECT_THAT(rows, ElementsAre("torn plugin.invalid", "bare", "gone library.missing",
                                "unbuilt plugin.not_built", "low", "reference"));
}

TEST(Catalog, OnlyAManifestsOwnFieldsCountAndEachMustHaveItsType) {
  const auto read = [](const std::string& text) {
    const TemporaryFolder folder;
    write_file(folder / "a.so", "");
    write_file(folder / "a.plugin.json", text);
    const core::PluginEntry entry = core::find_plugins({folder.path()})[0];
    return entry.reason ? entry.reason->code : entry.name + " " + std::to_string(entry.priority);
  };
  const std::string start = R"({"name": "acme", "library": "a.so", )";
  EXPECT_EQ(read(start + R"("more": {"name": "b", "priority": [1, {}]}, "priority": 7})"),
            "acme 7");
  EXPECT_EQ(read(start + R"("priority": 7, "tags": ["b", 8], "priority": 9})"), "acme 9");
  EXPECT_EQ(read("\xEF\xBB\xBF" + start + "\r\n\"priority\": 7}\r\n"), "acme 7");
  for (const char* wrong : {"[7]", R"({"priority": 7})", R"("7")", "null", "7} {"})
    EXPECT_EQ(read(start + R"("priority": )" + wrong + "}"), "plugin.invalid") << wrong;
  for (const char* wrong :
       {"", "7", R"(["name", "acme"])", R"([{"name": "a", "library": "a.so"}])"})
    EXPECT_EQ(read(wrong), "plugin.invalid") << wrong;
}

}  // namespace
}  // namespace stepdown::test
