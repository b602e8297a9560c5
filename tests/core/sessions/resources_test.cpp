// What a session takes from its host, what it gives back, and how it fares when there is little.

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <regex>
#include <thread>

#include "core/os/machine.hpp"
#include "tests/core/sessions/touchy.hpp"

namespace stepdown::test {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kIsSanitized = true;  // Its memory and its threads are then not the program's own.
#else
constexpr bool kIsSanitized = false;
#endif

// oneDNN computes it. limited_host.cpp knows its sizes.
std::string grouped_convolution() {
  ModelWriter model;
  const std::string ones = model.weight(floats({32, 8, 3, 3}, std::vector<double>(2304, 1)));
  return model
      .output(model.node("Conv", {model.input("x", {1, 32, -1, -1}), ones},
                         {{"group", 4}, {"pads", Shape{1, 1, 1, 1}}}))
      .bytes();
}

std::ptrdiff_t count_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

// ---- Limits ----

using Sweep = std::array<std::string, 5>;  // The arguments of limited_host.

class NearALimit : public testing::TestWithParam<Sweep> {};

TEST_P(NearALimit, EachPointGivesTheAnswerOrAnErrorAndTheSessionRecovers) {
  if (kIsSanitized) GTEST_SKIP();
  const TemporaryFolder folder;
  const Path model = write_file(folder / "m.onnx", grouped_convolution());
  std::vector<std::string> command{build_folder() / "tests/limited_host", model};
  command.insert(command.end(), GetParam().begin(), GetParam().end());
  // Where no cache can be written, each point probes.
  const Path cache = GetParam()[1] == "probe" ? model : folder / "cache";
  const Finished done = execute(command, {{"STEPDOWN_CACHE_DIR", cache}});
  EXPECT_EQ(done.status, 0) << done.out << done.err;
}

INSTANTIATE_TEST_SUITE_P(Of, NearALimit,
                         testing::Values(Sweep{"threads", "probe", "0", "8", "1"},
                                         Sweep{"threads", "plan", "0", "3", "1"},
                                         Sweep{"descriptors", "probe", "0", "9", "1"},
                                         Sweep{"descriptors", "open", "0", "3", "1"},
                                         Sweep{"descriptors", "plan", "0", "1", "1"},
                                         Sweep{"memory", "probe", "0", "200000", "20000"},
                                         Sweep{"memory", "open", "0", "120000", "12000"},
                                         Sweep{"memory", "plan", "0", "6000", "1000"},
                                         Sweep{"memory", "plan", "30000", "150000", "20000"},
                                         Sweep{"memory", "run", "0", "1000", "250"}),
                         [](const auto& each) {
                           return each.param[0] + "_" + each.param[1] + "_from_" + each.param[2];
                         });

class FailedAllocation : public testing::TestWithParam<std::string> {};

TEST_P(FailedAllocation, GivesTheAnswerOrAnErrorAndTheNextCallWorks) {
  if (kIsSanitized) GTEST_SKIP();
  ModelWriter model;
  const std::string ones = model.weight(floats({2, 4}, std::vector<double>(8, 1)));
  // A list among the attributes, since copying one allocates.
  const std::string columns = model.node("Transpose", {ones}, {{"perm", Shape{1, 0}}});
  model.output(model.node("MatMul", {model.input("x", {-1, 4}), columns}));
  const TemporaryFolder folder;
  const Path file = write_file(folder / "m.onnx", model.bytes());

  // Folders that end in a slash, for the sake of paths::child_of.
  const Finished done = execute({build_folder() / "tests/starved_host", file, GetParam()},
                                {{"STEPDOWN_CACHE_DIR", folder / "cache/"},
                                 {"STEPDOWN_PLUGIN_PATH", build_folder() / "lib/stepdown/"}});
  EXPECT_EQ(done.status, 0) << done.out << done.err;
}

INSTANTIATE_TEST_SUITE_P(In, FailedAllocation,
                         testing::Values("session", "isolated", "trace", "trainer", "backends"),
                         [](const auto& each) { return each.param; });

TEST(LowLimit, SpoilsNoVerdictForOtherProcesses) {
  if (kIsSanitized) GTEST_SKIP();
  const TemporaryFolder folder;
  const std::map<std::string, std::string> variables{{"STEPDOWN_CACHE_DIR", folder.path()}};
  const Path rtinfo = build_folder() / "bin/rtinfo";
  const auto is_usable_with = [&](const std::string& limit) {
    const std::string script =
        "ulimit " + limit + R"(; exec "$0" --backends onednn --require onednn)";
    return execute({"/bin/sh", "-c", script, rtinfo}, variables).status == 0;
  };
  for (int megabytes = 40; megabytes <= 100; megabytes += 6)
    EXPECT_FALSE(is_usable_with("-v " + std::to_string(megabytes * 1024))) << megabytes;
  EXPECT_FALSE(is_usable_with("-n 4"));
  EXPECT_TRUE(is_usable_with("-c 0"));
}

// ---- Threads ----

TEST(PoolThreads, DoNotMultiplyByCallersAndEndWithTheSession) {
  if (kIsSanitized) GTEST_SKIP();
  ASSERT_TRUE(eventually([] { return count_threads() == 1; }));
  const Feeds feeds{{"x", noise({1, 32, 64, 64}, 1)}};
  {
    const Session session = open(grouped_convolution(), only("onednn").set("threads", "4"));
    std::vector<std::jthread> callers(12);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 5; ++i) run(session, feeds);
      });
    }
    callers.clear();
    EXPECT_TRUE(eventually([] { return count_threads() == 4; })) << count_threads();
  }
  EXPECT_TRUE(eventually([] { return count_threads() == 1; })) << count_threads();
}

TEST(PoolThreads, AreNotPinnedByOmpProcBindAndNorIsTheHost) {
  const TemporaryFolder folder;
  const Path model = write_file(folder / "m.onnx", grouped_convolution());
  // Prints where each thread may run, once there are two.
  const char* script = R"sh(grep Cpus_allowed: /proc/$$/status
      "$0" bench "$1" --shape 1x32x64x64 --backends onednn --threads 2 --seconds 60 >/dev/null &
      until [ "$(ls /proc/$!/task | wc -l)" != 1 ]; do sleep 0.05; done; sleep 0.2
      cat /proc/$!/task/*/status | grep Cpus_allowed:; kill $!)sh";
  const Finished done = execute({"/bin/sh", "-c", script, build_folder() / "bin/stepdown", model},
                                {{"OMP_PROC_BIND", "true"}, {"PATH", "/bin"}});
  const std::vector<std::string> masks = lines_of(done.out);
  ASSERT_GE(masks.size(), 3) << done.err;
  EXPECT_THAT(masks, testing::Each(masks[0]));
}

TEST(PoolThreads, AreDoneWithoutInAChildThatACallbackForks) {
  if (kIsSanitized) GTEST_SKIP();
  const Session session = open(read_file(source_folder() / "tools/demo/lenet.onnx"),
                               only("onednn").set("threads", "2"));
  const Feeds feeds{{"image", noise({512, 1, 28, 28}, 1)}};
  const std::vector<double> expected = run(session, feeds)[0].reals();

  int calls = 0;
  pid_t child = -1;
  const auto fork_once = [&] {
    if (++calls == 40) child = ::fork();
    if (child == 0) ::alarm(20);
    return false;
  };
  const bool is_right = run(session, feeds, {.is_cancelled = fork_once})[0].reals() == expected;
  if (child == 0) ::_exit(is_right ? 0 : 1);
  EXPECT_TRUE(is_right);
  ASSERT_GT(child, 0);
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// ---- Memory ----

// Its result is small, but each of its two segments has a tensor of 4,096 times the input's size.
TEST(MemoryOfRuns, GoesBackAfterOneHugeRequestOrOnceRequestsAreSmallAgain) {
  if (kIsSanitized) GTEST_SKIP();
  constexpr std::uint64_t kLittle = 16 << 20;
  ModelWriter model;
  const std::string x = model.input("x", {-1, 1});
  const auto largest_product = [&](const std::string& column) {
    return model.node("ReduceMax",
                      {model.node("MatMul", {column, model.weight(noise({1, 4096}, 1))})});
  };
  const std::string places = model.node("NonZero", {largest_product(x)});
  const std::string zero = model.node("ReduceMax", {model.node("Cast", {places}, {{"to", 1}})});
  model.output(largest_product(model.node("Add", {x, zero})));
  const Session session = open(model.bytes(), only("onednn"));
  const auto run_rows = [&](std::int64_t rows) { run(session, {{"x", noise({rows, 1}, 2)}}); };
  run_rows(1);
  const std::uint64_t before = core::os::heap_in_use();

  run_rows(8192);
  EXPECT_LT(core::os::heap_in_use(), before + kLittle);
  run_rows(8192);  // Now it is no exception, and is kept for the next.
  EXPECT_GT(core::os::heap_in_use(), before + (std::uint64_t{100} << 20));
  for (int i = 0; i < 100; ++i) run_rows(1);
  EXPECT_LT(core::os::heap_in_use(), before + kLittle);
}

// Runs until it is told to end.
class EndlessRun {
 public:
  EndlessRun(const Touchy& touchy, std::int64_t count)
      : thread_([this, &touchy, count] {
          const auto is_cancelled = [this] { return ++asked_ < 0 || is_over_; };
          failure_of([&] { touchy.answer(kNeverEnd, count, {.is_cancelled = is_cancelled}); });
        }) {
    EXPECT_TRUE(eventually([this] { return asked_ > 20; }));  // It is running, or waiting.
  }
  EndlessRun(const EndlessRun&) = delete;
  EndlessRun& operator=(const EndlessRun&) = delete;
  ~EndlessRun() { is_over_ = true; }

 private:
  std::atomic<int> asked_ = 0;
  std::atomic<bool> is_over_ = false;
  std::jthread thread_;
};

TEST(MemoryLimit, ASmallRunDoesNotOvertakeALargeOneThatWaits) {
  const Touchy touchy(Settings{{"memory_limit", "6KiB"}});
  const auto small_run = [&] {
    return failure_of([&] { touchy.answer(1, 3, {.timeout = std::chrono::milliseconds(200)}); })
        .code;
  };
  touchy.answer(1, 3);
  const EndlessRun running(touchy, 512);
  {
    const EndlessRun waiting(touchy, 1200);
    EXPECT_EQ(small_run(), "run.timed_out");
  }
  EXPECT_EQ(touchy.answer(1, 3), "touchy:0");
}

}  // namespace
}  // namespace stepdown::test
