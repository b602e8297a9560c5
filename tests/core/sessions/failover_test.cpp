// Failures in the middle of a run, and stopping one.

#include "core/base/backoff.hpp"
#include "tests/core/sessions/touchy.hpp"

namespace stepdown::test {
namespace {

using namespace std::chrono_literals;

TEST(Failover, OutOfMemoryStepsDownForThatPlanOnlyAndIsTriedAgain) {
  const Touchy touchy;
  EXPECT_EQ(touchy.answer(kRunOutOfMemory), "reference:0");
  EXPECT_THAT(events_of(touchy.session),
              ElementsAre("touchy:0 > reference:0: device.out_of_memory"));
  EXPECT_EQ(touchy.answer(1, 4), "touchy:0");
  EXPECT_TRUE(touchy.comes_back());
}

TEST(Failover, ACauseThatRecursIsRecordedEachTimeAndToldOnce) {
  const Touchy touchy;
  for (int size = 1; size <= 120; ++size) EXPECT_EQ(touchy.answer(kFail, size), "reference:0");
  EXPECT_EQ(events_of(touchy.session).size(), 100U);
  EXPECT_THAT(touchy.lines, ElementsAre(HasSubstr("using reference:0 instead of touchy:0")));
}

TEST(Failover, ALostDeviceIsRetiredForEveryPlan) {
  const Touchy touchy;
  EXPECT_EQ(touchy.answer(1, 4), "touchy:0");
  EXPECT_EQ(touchy.session.backend(), "touchy:0");
  EXPECT_EQ(touchy.answer(kBeLost), "reference:0");
  EXPECT_EQ(touchy.session.backend(), "reference:0");
  ::usleep(400000);  // Past the first retry, if there were one.
  for (const int size : {3, 4, 5}) EXPECT_EQ(touchy.answer(1, size), "reference:0");
  EXPECT_THAT(events_of(touchy.session), ElementsAre("touchy:0 > reference:0: device.lost"));
}

TEST(Failover, UnderStrictItIsAnError) {
  const Touchy touchy(Settings{{"strict", "on"}});
  EXPECT_EQ(failure_of([&] { touchy.answer(kFail); }).code, "backend.failed");
  EXPECT_EQ(touchy.answer(1), "touchy:0");
  for (const float order : {kBeLost, 1.0F})
    EXPECT_EQ(failure_of([&] { touchy.answer(order); }).code, "device.lost");
}

TEST(Failover, AChainThatRunsOutIsAnErrorWithEveryReason) {
  const Touchy touchy(Settings{{"backends", "touchy"}});
  for (const auto& [order, code] :
       {std::pair(kRunOutOfMemory, "device.out_of_memory"), std::pair(kBeLost, "device.lost")}) {
    EXPECT_EQ(touchy.answer(1), "touchy:0");
    const Reason reason = failure_of([&, given = order] { touchy.answer(given); });
    EXPECT_EQ(reason.code, "backend.none_usable");
    EXPECT_THAT(reason.found, HasSubstr(code));
  }
}

TEST(Failover, AMessageHandlerMayUseTheSession) {
  Touchy touchy;
  const Session* session = nullptr;
  Options options = touchy.options({});
  std::vector<Tensor> inner;
  options.on_message([&](const std::string&, const Reason&) {
    inner = run(*session, {{"x", floats({1}, {7})}});
  });
  const Session own = open(Touchy::model(), options);
  session = &own;
  run(own, {{"x", floats({2}, {kFail, 0})}});
  EXPECT_TRUE(close(inner.at(0), floats({1}, {7})));
}

TEST(Backoff, DoublesUpToAMinuteAndForgetsAfterAQuietOne) {
  core::Backoff backoff;
  core::Time now = core::Time() + 1h;
  std::vector<double> waits;
  const auto fail = [&](std::chrono::seconds wasted) {
    const core::Time next = backoff.after_failure(wasted, now);
    waits.push_back(std::chrono::duration<double>(next - std::exchange(now, next)).count());
  };
  for (int i = 0; i < 10; ++i) fail(0s);
  now += 61s;
  for (const auto wasted : {0s, 30s, 30s, 30s}) fail(wasted);
  EXPECT_THAT(waits, ElementsAre(0.25, 0.5, 1, 2, 4, 8, 16, 32, 60, 60, 0.25, 30, 60, 120));
}

class Stopping : public testing::TestWithParam<const char*> {};

TEST_P(Stopping, ARunIsCancelledOrTimesOutAndTheBackendIsNotBlamed) {
  const Touchy touchy(Settings{{"isolate", GetParam()}});
  int asked = 0;
  EXPECT_EQ(failure_of([&] {
              touchy.answer(kNeverEnd, 3, {.is_cancelled = [&] { return ++asked > 5; }});
            }).code,
            "run.cancelled");
  EXPECT_EQ(failure_of([&] { touchy.answer(kNeverEnd, 3, {.timeout = 100ms}); }).code,
            "run.timed_out");
  EXPECT_EQ(failure_of([&] { touchy.answer(1, 3, {.timeout = -1s}); }).code, "argument.invalid");
  EXPECT_EQ(touchy.answer(1, 3, {.timeout = 1h, .is_cancelled = [] { return false; }}), "touchy:0");
  EXPECT_THAT(events_of(touchy.session), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Isolated, Stopping, testing::Values("off", "on"));

}  // namespace
}  // namespace stepdown::test
