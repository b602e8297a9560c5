// tools/dev bench soak: 100,000 runs of changing shapes, on the simulated GPU and the real oneDNN,
// with faults at random. It is a benchmark, and no part of the tests.

#include <malloc.h>
#include <oneapi/dnnl/dnnl_types.h>

#include <csignal>
#include <fstream>
#include <random>

#include "tests/plugins/cuda/gpu.hpp"
#include "tests/plugins/onednn/faults.hpp"
#include "tests/support/architectures.hpp"

namespace stepdown::test {
namespace {

constexpr int kRuns = 100'000;
constexpr int kLargestBatch = 70;  // More shapes than a session keeps plans for.

// In MiB, of this process: what it has allocated and not freed, and what is resident.
std::pair<double, double> memory() {
  ::malloc_trim(0);
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  const auto heap = ::mallinfo2();
  return {static_cast<double>(heap.uordblks + heap.hblkhd) / (1 << 20),
          pages * ::getpagesize() / (1 << 20)};
}

int kill_own_workers() {
  int killed = 0;
  std::ifstream children("/proc/thread-self/children");
  for (pid_t child = 0; children >> child; ++killed) ::kill(child, SIGKILL);
  return killed;
}

class Soak : public testing::Test {
 protected:
  // A lost GPU never comes back to its session, so one of the three is renewed now and then.
  void renew() {
    sessions[0].reset();
    if (services() != nullptr) services()->fail_call(0, CUDA_SUCCESS);
    if (services() != nullptr) services()->reset();
    sessions[0] = open(network.bytes, Options().on_message({}));
  }

  void arm_a_fault() {
    constexpr CUresult kStatuses[] = {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_INVALID_VALUE,
                                      CUDA_ERROR_ILLEGAL_ADDRESS};
    const auto nth = static_cast<long>(1 + random() % 200);
    if (const auto kind = random() % 100; kind < 2) {
      faults["workers killed"] += kill_own_workers();
    } else if (kind < 50) {
      faults["in oneDNN"] +=
          fail_onednn_call(nth, kind % 2 == 0 ? dnnl_out_of_memory : dnnl_runtime_error) ? 1 : 0;
    } else {
      faults["on the GPU"] +=
          services()->fail_call(nth, kStatuses[kind == 99 ? 2 : kind % 2]) ? 1 : 0;
    }
  }

  void run_one(const Session& session) {
    const std::int64_t batch =
        1 + static_cast<std::int64_t>(random() % (random() % 4 == 0 ? kLargestBatch : 6));
    const Tensor given({STEPDOWN_FLOAT32, {batch, 2, 6, 6}}, network.feeds[0].second.data());
    const Reason failure = failure_of([&] {
      wrong += close(run(session, {{"x", given}})[0],
                     Tensor({STEPDOWN_FLOAT32, {batch, 5}}, expected.data()))
                   ? 0
                   : 1;
    });
    lost += failure.code == "no error" ? 0 : 1;
    if (random() % 100 == 0) ++answers[backends_of(session)];
  }

  Network network = tiny_network(kLargestBatch);
  Tensor expected = run(open(network.bytes, only("reference")), network.feeds)[0];
  std::array<std::optional<Session>, 3> sessions;
  std::mt19937 random{1};
  std::map<std::string, int> faults;
  std::map<std::string, int> answers;
  int lost = 0;
  int wrong = 0;
};

TEST_F(Soak, NoRunIsLostOrWrongAndMemoryIsFlat) {
  sessions[1] = open(network.bytes, Options{{"backends", "onednn,reference"},
                                            {"backend_options", "onednn.kernels=library"}}
                                        .on_message({}));
  sessions[2] = open(network.bytes, Options{{"isolate", "on"}, {"threads", "1"}}.on_message({}));
  std::vector<double> heaps;
  for (int i = 0; i < kRuns; ++i) {
    if (i % 500 == 0) renew();
    if (random() % 50 == 0) arm_a_fault();
    if (const auto& session = sessions.at(i % 3)) run_one(*session);
    if ((i + 1) % (kRuns / 10) != 0) continue;
    const auto [heap, resident] = memory();
    heaps.push_back(heap);
    std::printf("%6d runs: %d lost, %d wrong; heap %.1f MiB, resident %.1f MiB\n", i + 1, lost,
                wrong, heap, resident);
    std::fflush(stdout);
  }
  for (const auto& [where, count] : faults) std::printf("faults %s: %d\n", where.c_str(), count);
  for (const auto& [backend, count] : answers)
    std::printf("of one run in 100, on %s: %d\n", backend.c_str(), count);
  EXPECT_EQ(lost + wrong, 0);
  EXPECT_LT(heaps.back(), 1.1 * *std::max_element(heaps.begin(), heaps.begin() + 3));
}

}  // namespace
}  // namespace stepdown::test
