// Plugins in a worker process.

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/core/sessions/touchy.hpp"
#include "tests/support/random_models.hpp"

namespace stepdown::test {
namespace {

const Settings isolated{{"isolate", "on"}};

Reason latest_reason(const Session& session) {
  const Json reason = Json::parse(session.report())["events"].back()["reason"];
  return {reason["code"], reason["message"], reason["found"]};
}

TEST(Isolation, GivesTheSameAnswersAndKeepsThePluginOutOfTheHost) {
  for (unsigned seed = 0; seed < 12; ++seed)
    expect_like_reference(random_network(seed), only("onednn").set("isolate", "on"));
  const Touchy touchy(isolated);
  EXPECT_EQ(touchy.answer(1), "touchy:0");
  EXPECT_THAT(touchy.processes(), testing::Not(testing::Contains(std::to_string(::getpid()))));
}

TEST(Isolation, ADeviceWithItsOwnMemoryReportsABadIndexAtItsNode) {
  const TemporaryFolder folder;
  folder.add_plugin("toy", "toy");
  ModelWriter model;
  model.output(model.node(
      "Gather", {model.weight(noise({300, 2}, 1)), model.input("i", {1}, STEPDOWN_INT64)}));
  const Session session =
      open(model.bytes(), only("toy").set("plugin_path", folder.path()).set("isolate", "on"));
  EXPECT_THAT(failure_of([&] {
                run(session, {{"i", list({300})}});
              }).line(),
              testing::AllOf(HasSubstr("gather0"), HasSubstr("input.index")));
  EXPECT_EQ(run(session, {{"i", list({299})}})[0].reals()[1], noise({300, 2}, 1).reals().back());
}

TEST(Isolation, ACrashCostsOneRetryAndAFreshWorkerComesLater) {
  const Touchy touchy(isolated);
  const std::size_t before = touchy.processes().size();
  EXPECT_EQ(touchy.answer(kCrash), "reference:0");
  EXPECT_EQ(touchy.processes().size(), before);
  EXPECT_THAT(events_of(touchy.session), ElementsAre("touchy:0 > reference:0: backend.crashed"));
  EXPECT_THAT(latest_reason(touchy.session).found,
              testing::AllOf(HasSubstr("SIGSEGV"), HasSubstr("so long")));
  EXPECT_TRUE(touchy.comes_back());
}

TEST(Isolation, AHangIsEndedAndSlowProgressIsNot) {
  const Touchy touchy(Settings{{"isolate", "on"}, {"hang_timeout", "1"}});
  EXPECT_EQ(touchy.answer(kDawdle), "touchy:0");
  const pid_t worker = touchy.latest_process();
  EXPECT_EQ(touchy.answer(kHang), "reference:0");
  EXPECT_THAT(events_of(touchy.session), ElementsAre("touchy:0 > reference:0: backend.hung"));
  EXPECT_TRUE(eventually([&] { return !is_alive(worker); }));
  EXPECT_TRUE(touchy.comes_back());
}

TEST(Isolation, ADeadlineEndsAHangToo) {
  const Touchy touchy(Settings{{"isolate", "on"}, {"hang_timeout", "10000"}});
  EXPECT_EQ(failure_of([&] {
              touchy.answer(kHang, 3, {.timeout = std::chrono::milliseconds(300)});
            }).code,
            "run.timed_out");
  EXPECT_TRUE(touchy.comes_back());
}

TEST(Isolation, AKilledWorkerIsReplacedAtOnceIfNothingElseIsLeft) {
  const Touchy touchy(Settings{{"isolate", "on"}, {"backends", "touchy"}});
  // Between runs of a known shape, and before the compilation of a new one.
  for (const int size : {3, 3, 4}) {
    ASSERT_EQ(::kill(touchy.latest_process(), SIGKILL), 0);
    EXPECT_EQ(touchy.answer(1, size), "touchy:0");
    EXPECT_THAT(latest_reason(touchy.session).found, HasSubstr("SIGKILL"));
  }
  EXPECT_THAT(failure_of([&] { touchy.answer(kCrash); }).found, HasSubstr("backend.crashed"));
  EXPECT_EQ(touchy.answer(1), "touchy:0");
}

TEST(Isolation, APluginThatClashesWithTheHostGoesToAWorkerUnasked) {
  const Touchy touchy({}, "clashing");
  EXPECT_EQ(touchy.answer(1), "clashing:0");
  EXPECT_THAT(touchy.lines, ElementsAre(HasSubstr("in a worker process. The host has another.")));
}

TEST(Isolation, TensorsDoNotPassThroughDevShm) {
  const Touchy touchy(isolated);
  const std::vector<float> large(20 << 20, 1);
  const Outputs outputs = touchy.session.run({TensorView::of("x", {std::ssize(large)}, large)});
  EXPECT_EQ(outputs[0].values<float>().back(), 1);
  EXPECT_EQ(backends_of(touchy.session), "touchy:0");
  EXPECT_THAT(read_file("/proc/self/maps"),
              testing::AllOf(HasSubstr("/memfd:stepdown"), testing::Not(HasSubstr("/dev/shm"))));
}

TEST(Isolation, ALimitOnFileSizesIsAStepDownAndNoSignal) {
  const Touchy touchy(isolated);
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{1 << 20, before.rlim_max};
  ::setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_EQ(touchy.answer(1, 1 << 18), "reference:0");
  ::setrlimit(RLIMIT_FSIZE, &before);
}

TEST(Isolation, NoWorkerOutlivesItsSessionOrItsHost) {
  pid_t worker = Touchy(isolated).latest_process();
  EXPECT_FALSE(is_alive(worker));

  // The host's own child keeps its sockets open, and the worker is busy.
  Touchy setting(Settings{{"backends", "reference"}});
  const pid_t host = ::fork();
  if (host == 0) {
    ::setpgid(0, 0);
    const Session session =
        open(Touchy::model(), setting.options({{"isolate", "on"}, {"hang_timeout", "10000"}}));
    if (::fork() == 0) ::pause();
    run(session, {{"x", floats({1}, {kHang})}}, {.is_cancelled = [asked = 0]() mutable {
          return ++asked == 10 && std::raise(SIGKILL) != 0;
        }});
    ::_exit(0);
  }
  int status = 0;
  ::waitpid(host, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status));
  worker = setting.latest_process();
  EXPECT_TRUE(eventually([&] { return !is_alive(worker); }));
  ::kill(-host, SIGKILL);
}

}  // namespace
}  // namespace stepdown::test
