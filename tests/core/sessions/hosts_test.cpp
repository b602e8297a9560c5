// One session in many threads, and on both sides of a fork.

#include <sys/wait.h>

#include <atomic>
#include <thread>

#include "tests/core/sessions/touchy.hpp"

namespace stepdown::test {
namespace {

void in_eight_threads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int i = 0; i < 8; ++i) threads.emplace_back(work, i);
}

// Products and Relus on inputs of any number of rows, with what `reference` makes of them.
struct Dense {
  Dense() {
    ModelWriter writer;
    std::string x = writer.input("x", {-1, 96});
    for (unsigned i = 0; i < 3; ++i)
      x = writer.node("Relu", {writer.node("MatMul", {x, writer.weight(noise({96, 96}, i))})});
    model = writer.output(x).bytes();
    expected = run(open(model, only("reference")), {{"x", given}})[0];
  }

  [[nodiscard]] bool is_right(const Session& session, std::int64_t rows) const {
    const core::TensorType type{STEPDOWN_FLOAT32, {rows, 96}};
    return close(run(session, {{"x", Tensor(type, given.data())}})[0],
                 Tensor(type, expected.data()), 1e-4);
  }

  std::string model;
  Tensor given = noise({400, 96}, 9);
  Tensor expected;
};

// Whether a forked child lives to say yes.
bool in_child(const std::function<bool()>& holds) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(120);
    ::_exit(holds() && !testing::Test::HasFailure() ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

class Threads : public testing::TestWithParam<const char*> {};

TEST_P(Threads, ShareASessionOverMoreShapesThanItKeeps) {
  const Dense dense;
  const TemporaryFolder folder;
  folder.add_plugin("toy", "toy");
  const Session session = open(dense.model, {{"plugin_path", folder.path()},
                                             {"backends", "toy,onednn"},
                                             {"threads", "1"},
                                             {"backend_options", "toy.without=matmul"},
                                             {"isolate", GetParam()}});
  const Session on_toy =
      open(dense.model, only("toy").set("plugin_path", folder.path()).set("isolate", GetParam()));
  in_eight_threads([&](int thread) {
    for (int i = 0; i < 30; ++i) {
      EXPECT_TRUE(dense.is_right(session, 1 + (thread * 31 + i * 7) % 80));
      EXPECT_TRUE(dense.is_right(on_toy, 1 + i % 2));
      EXPECT_FALSE(session.report().empty());
    }
  });
}

TEST_P(Threads, AllGetTheirAnswerWhileTheBackendFails) {
  const Touchy touchy(Settings{{"isolate", GetParam()}});
  const std::array<float, 5> orders{1, kFail, 1, kRunOutOfMemory, 1};
  in_eight_threads([&](int thread) {
    for (int i = 0; i < 60; ++i) touchy.answer(orders.at((i + thread) % 5), 1 + (i * thread) % 9);
    touchy.answer(GetParam() == std::string("on") ? kCrash : kBeLost, 20 + thread);
  });
}

TEST_P(Threads, ShareThePoolOfTheCpusKernels) {
  const Dense dense;
  const Session session =
      open(dense.model, only("onednn").set("threads", "3").set("isolate", GetParam()));
  in_eight_threads([&](int thread) {
    for (int i = 0; i < 5; ++i) EXPECT_TRUE(dense.is_right(session, 390 + thread));
  });
}

INSTANTIATE_TEST_SUITE_P(Isolated, Threads, testing::Values("off", "on"));

TEST(MemoryLimit, MakesRunsTakeTurnsWhenOnlyOneFits) {
  const Touchy touchy(Settings{{"memory_limit", "6KiB"}});
  EXPECT_THAT(
      failure_of([&] { touchy.answer(1, 2048); }).line(),
      testing::AllOf(HasSubstr("memory.over_budget"), HasSubstr("6.0 KiB"), HasSubstr("8.0 KiB")));
  std::atomic<int> asked = 0;
  std::atomic<bool> done = false;
  const std::jthread first([&] {
    failure_of([&] {
      touchy.answer(kNeverEnd, 1024, {.is_cancelled = [&] { return ++asked < 0 || done; }});
    });
  });
  EXPECT_TRUE(eventually([&] { return asked > 5; }));
  EXPECT_EQ(
      failure_of([&] { touchy.answer(1, 1024, {.timeout = std::chrono::milliseconds(100)}); }).code,
      "run.timed_out");
  EXPECT_EQ(touchy.answer(1, 3), "touchy:0");
  done = true;
  EXPECT_EQ(touchy.answer(1, 1024), "touchy:0");
}

// With our own kernels, and with oneDNN's.
class Forks : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Kernels, Forks, testing::Values("fastest", "library"));

TEST_P(Forks, ChildrenKeepTheCpuBackendWithAllItsThreads) {
  const Dense dense;
  const Session session = open(dense.model, {{"backends", "onednn,reference"},
                                             {"threads", "3"},
                                             {"backend_options", "onednn.kernels=" + GetParam()}});
  ASSERT_TRUE(dense.is_right(session, 400));
  EXPECT_TRUE(in_child([&] {
    const bool right = dense.is_right(session, 400) && dense.is_right(session, 399);
    const auto threads = std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    return right && threads == 3 && events_of(session).empty() &&
           in_child([&] { return dense.is_right(session, 398); });
  }));
  EXPECT_TRUE(dense.is_right(session, 400));
}

TEST_P(Forks, AreSafeWhileOtherThreadsPlanAndRun) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "ASan's own malloc stays locked in a child, if another thread was in it.";
#endif
  const Dense dense;
  const Session session = open(dense.model, {{"backends", "onednn"},
                                             {"threads", "2"},
                                             {"backend_options", "onednn.kernels=" + GetParam()}});
  std::atomic<bool> done = false;
  const auto busy = [&](int rows) {
    while (!done) EXPECT_TRUE(dense.is_right(session, rows = rows * 7 % 199));
  };
  const std::jthread one(busy, 1);
  const std::jthread other(busy, 2);
  for (int i = 0; i < 20; ++i)
    EXPECT_TRUE(in_child([&] { return dense.is_right(session, 200 + i); }));
  done = true;
}

TEST(Fork, AChildGetsAWorkerOfItsOwnAndLeavesTheParentsAlone) {
  auto touchy = std::make_unique<Touchy>(Settings{{"isolate", "on"}});
  touchy->answer(1);
  const pid_t parents = touchy->latest_process();
  EXPECT_TRUE(in_child([&] {
    const bool own = touchy->answer(2) == "touchy:0" && touchy->latest_process() != parents;
    const Session freed = std::move(touchy->session);
    return own;
  }));
  EXPECT_EQ(touchy->answer(3), "touchy:0");
  EXPECT_THAT(events_of(touchy->session), IsEmpty());
}

TEST(Fork, AHostThatUsedOpenMpBeforeItForkedAndOnlyThenOpensASession) {
  const Dense dense;
  const TemporaryFolder folder;
  const Finished host =
      execute({build_folder() / "tests/openmp_host", write_file(folder / "m.onnx", dense.model)});
  EXPECT_EQ(host.status, 0) << host.err;
}

TEST(ModelFile, CutShortUnderASessionChangesNoAnswerAndFailsOnlyWhatNeedsIt) {
  const Dense dense;
  const TemporaryFolder folder;
  const Path file = write_file(folder / "m.onnx", dense.model);
  const Session warm(file);
  const Session cold(file);
  ASSERT_TRUE(dense.is_right(warm, 5));
  std::filesystem::resize_file(file, 100);
  EXPECT_TRUE(dense.is_right(warm, 5));
  EXPECT_EQ(failure_of([&] { std::ignore = dense.is_right(cold, 5); }).code, "model.changed");
  write_file(file, dense.model);
  const Session apart(file, only("onednn").set("isolate", "on"));
  std::filesystem::resize_file(file, 100);
  EXPECT_EQ(failure_of([&] { std::ignore = dense.is_right(apart, 5); }).code, "model.changed");
  write_file(file, dense.model);
  EXPECT_TRUE(dense.is_right(apart, 5));
}

}  // namespace
}  // namespace stepdown::test
