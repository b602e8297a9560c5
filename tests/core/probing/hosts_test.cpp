// Probing from hosts that make it hard.

#include <future>

#include "tests/core/probing/rogue.hpp"

namespace stepdown::test {
namespace {

using Variables = std::map<std::string, std::string>;

struct Visit {
  std::string backend;  // Of the first node.
  std::vector<std::string> codes;
  std::string told;
};

// Expects the host to live, and to get the answer that `reference` gives here.
Visit visit(const std::string& manner, const Rogue& rogue, Variables variables = {}) {
  const TemporaryFolder folder;
  variables.try_emplace("STEPDOWN_BACKENDS", rogue.name + ",onednn,reference");
  const Finished host = rogue.start(
      {build_folder() / "tests/awkward_host", manner, demo_file("lenet.onnx"), folder / "report"},
      variables);
  EXPECT_EQ(host.status, 0) << host.err;
  const Json result = Json::parse(read_file(folder / "report"));
  const Tensor grey = floats({1, 1, 28, 28}, std::vector(784, 0.5));
  EXPECT_TRUE(close(floats({1, 10}, result["values"]),
                    run(Session(demo_file("lenet.onnx"), only("reference")), {{"", grey}})[0],
                    1e-4));
  Visit made{result["report"]["placement"][0]["backend"], {}, host.err};
  for (const Json& event : result["report"]["events"])
    made.codes.push_back(event["reason"]["code"]);
  return made;
}

class AwkwardHosts : public testing::TestWithParam<std::string> {};

TEST_P(AwkwardHosts, SurviveACrashingPluginAndUseTheNext) {
  const Visit made = visit(GetParam(), Rogue("segv_loading"), {{"STEPDOWN_THREADS", "2"}});
  EXPECT_EQ(made.backend, "onednn:0");
  EXPECT_THAT(made.codes, testing::ElementsAre("probe.crashed"));
  if (GetParam() != "closed_streams" && GetParam() != "full_disk") {
    EXPECT_THAT(made.told, HasSubstr("SIGSEGV"));
  }
}

INSTANTIATE_TEST_SUITE_P(That, AwkwardHosts,
                         testing::Values("plain", "threads", "forked", "ignores_children",
                                         "reaps_children", "blocks_signals", "interrupted",
                                         "closed_streams", "many_descriptors"),
                         [](const auto& manner) { return manner.param; });

TEST(AwkwardHomes, ACacheThatCannotBeWrittenCostsOnlyTime) {
  const Rogue rogue("segv_loading");
  const Path file = write_file(rogue.cache / "file", "");
  for (const Variables& home :
       {Variables{{"STEPDOWN_CACHE_DIR", "/proc/stepdown"}},
        Variables{{"STEPDOWN_CACHE_DIR", file / "below"}},
        Variables{{"STEPDOWN_CACHE_DIR", ""}, {"XDG_CACHE_HOME", ""}, {"HOME", ""}}}) {
    EXPECT_EQ(visit("plain", rogue, home).backend, "onednn:0");
  }
  EXPECT_EQ(rogue.processes().size(), 3);
}

TEST(AwkwardHomes, AFullDiskLeavesNoPieceOfAFile) {
  const Rogue rogue("segv_loading");
  EXPECT_EQ(visit("full_disk", rogue, {{"STEPDOWN_BACKENDS", "onednn"}}).backend, "onednn:0");
  EXPECT_TRUE(is_empty(rogue.cache.path()));
}

TEST(AwkwardHomes, Of32ProcessesThatStartAtOnceOneProbes) {
  const Rogue rogue("wrong");
  std::vector<std::future<Visit>> visits(32);
  for (auto& each : visits)
    each = std::async(std::launch::async, [&] { return visit("plain", rogue); });
  for (auto& each : visits) {
    const Visit made = each.get();
    EXPECT_EQ(made.backend, "onednn:0");
    EXPECT_THAT(made.codes, testing::ElementsAre("selftest.wrong_result"));
  }
  EXPECT_EQ(rogue.processes().size(), 2);  // One to list the devices, and one to test.
}

TEST(WithoutAWorker, OnlyAPluginThatUsesNoDriverIsTriedInTheHost) {
  const Rogue rogue("segv_loading");
  const Visit made = visit("no_programs", rogue);
  EXPECT_EQ(made.backend, "onednn:0");
  EXPECT_THAT(made.codes, testing::ElementsAre("probe.unavailable"));
  EXPECT_THAT(made.told, HasSubstr("STEPDOWN_PROBE_IN_HOST"));
  EXPECT_THAT(made.told, HasSubstr("tried in this process"));
  EXPECT_TRUE(rogue.processes().empty());
}

TEST(WithoutAWorker, TheUserCanOptInAndTheSelfTestStillGuards) {
  const Visit made = visit("no_programs", Rogue("wrong"), {{"STEPDOWN_PROBE_IN_HOST", "on"}});
  EXPECT_THAT(made.codes, testing::ElementsAre("selftest.wrong_result"));
}

TEST(WithoutAWorker, AMissingOrForeignProgramIsNamed) {
  const Rogue rogue("good");
  const TemporaryFolder installed;
  installed.add_installation();
  const Path worker = installed / "bin/stepdown-worker";
  const auto reason = [&] {
    const Finished info = rogue.start({installed / "bin/rtinfo", "--json"});
    return backend_in(Json::parse(info.out), "good")["reason"];
  };
  write_file(worker, "#!/bin/sh\necho no thanks\n");
  EXPECT_THAT(reason()["found"], HasSubstr("no thanks"));
  EXPECT_THAT(reason()["remedy"], testing::Not(HasSubstr("Install")));
  remove(worker);
  EXPECT_EQ(reason()["code"], "probe.unavailable");
  EXPECT_THAT(reason()["found"], HasSubstr(worker.string()));
  EXPECT_THAT(reason()["remedy"], HasSubstr("Install stepdown-worker"));
}

TEST(WithoutAWorker, OneThatRunsButCannotStartAProcessIsNotCalledMissing) {
  const Rogue rogue("good");
  const TemporaryFolder installed;
  installed.add_installation();
  const Path worker = installed / "bin/stepdown-worker";
  copy_file(worker, installed / "bin/stepdown-worker.real");
  // Too few files for a job's pipes.
  write_file(worker, "#!/bin/sh\nexec prlimit --nofile=5 \"$0.real\"\n");
  const Json info = Json::parse(rogue.start({installed / "bin/rtinfo", "--json"}).out);

  const Json warning = backend_in(info, "onednn")["probe"]["warning"];
  EXPECT_EQ(warning["found"], "no new process: Too many open files");
  EXPECT_THAT(warning["remedy"], HasSubstr("open files"));
  EXPECT_THAT(warning.dump(), testing::Not(HasSubstr("stepdown-worker")));
  EXPECT_THAT(backend_in(info, "good")["reason"]["remedy"], HasSubstr("STEPDOWN_PROBE_IN_HOST"));
}

TEST(WithoutAWorker, AHostThatIsolatesIsNotToldToProbeInItself) {
  const Rogue rogue("good");
  const TemporaryFolder installed;
  installed.add_installation();
  remove(installed / "bin/stepdown-worker");
  const Finished info = rogue.start({installed / "bin/rtinfo", "--isolate", "--json"},
                                    {{"STEPDOWN_PROBE_IN_HOST", "on"}});
  EXPECT_EQ(backend_in(Json::parse(info.out), "good")["reason"]["remedy"],
            "Install stepdown-worker with the library, in " +
                canonical(installed / "lib").string() + ".");
}

TEST(WithoutGeneratedCode, OnednnFailsItsSelfTestAndReferenceAnswers) {
  const Visit made =
      visit("no_generated_code", Rogue("good"), {{"STEPDOWN_BACKENDS", "onednn,reference"}});
  EXPECT_EQ(made.backend, "reference:0");
  EXPECT_THAT(made.codes, testing::ElementsAre("selftest.failed"));
  EXPECT_THAT(made.told, HasSubstr("executable memory"));
}

TEST(WithoutGeneratedCode, SimdAnswers) {
  const Visit made =
      visit("no_generated_code", Rogue("good"), {{"STEPDOWN_BACKENDS", "onednn,simd,reference"}});
  EXPECT_EQ(made.backend, "simd:0");
  EXPECT_THAT(made.codes, testing::ElementsAre("selftest.failed"));
}

}  // namespace
}  // namespace stepdown::test
