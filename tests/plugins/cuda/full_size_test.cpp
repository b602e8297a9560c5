// The GPU kit's cases for the five architectures: their answers, and then their times.

#include <fmt/format.h>

#include <chrono>

#include "tests/plugins/cuda/gpu.hpp"
#include "tests/plugins/cuda/peers.hpp"
#include "tests/support/architectures.hpp"

namespace stepdown::test {
namespace {

// The simulator would take hours at full size.
bool is_small() { return std::getenv("STEPDOWN_TEST_SMALL") != nullptr; }
std::int64_t large_batch() { return is_small() ? kDistinctItems + 1 : 32; }

struct Precision {
  std::string name;
  Type type;
  double tolerance;  // Of the largest expected value.
};

void PrintTo(const Precision& precision, std::ostream* out) { *out << precision.name; }

// The float32 answers for the items that every batch repeats, in a row. ONNX Runtime gives them if
// it is there. They are kept with the probe's verdicts, since a failure restarts this process.
Tensor expected_items(const std::string& name) {
  const Path folder = Path(std::getenv("STEPDOWN_CACHE_DIR")) / name;
  if (exists(folder / "answer")) return read_elements(folder / "answer");
  const Network network = architecture(name, STEPDOWN_FLOAT32, kDistinctItems, is_small());
  write_file(folder / "model.onnx", network.bytes);
  for (const auto& [input, tensor] : network.feeds) write_elements(folder / input, tensor);
  if (run_script("onnxruntime_answer.py", {folder}) != Script::kSucceeded) {
    note("The expected answers of " + name + " are those of Stepdown's own `reference`.");
    write_elements(folder / "answer",
                   run(open(network.bytes, only("reference")), network.feeds)[0]);
  }
  remove(folder / "model.onnx");
  return read_elements(folder / "answer");
}

Tensor item_of(const Tensor& batch, std::int64_t items, std::int64_t index) {
  const core::TensorType item{batch.type().type, {batch.type().count() / items}};
  return floats(item.shape, Tensor(item, batch.data() + index * item.bytes()).reals());
}

using Setting = std::tuple<std::string, Precision, std::int64_t, std::string>;

class FullSize : public testing::TestWithParam<Setting> {
 protected:
  void expect_right(const Tensor& got) const {
    const Tensor expected = expected_items(name);
    for (std::int64_t i = 0; i < batch; ++i) {
      ASSERT_TRUE(close(item_of(got, batch, i),
                        item_of(expected, kDistinctItems, i % kDistinctItems), precision.tolerance))
          << "item " << i;
    }
    // With random weights, an answer can come to depend on the last biases alone.
    ASSERT_FALSE(close(item_of(expected, kDistinctItems, 0), item_of(expected, kDistinctItems, 1),
                       4 * precision.tolerance))
        << "The items' answers are too alike for this check to mean anything.";
  }

  const std::string name = std::get<0>(GetParam());
  const Precision precision = std::get<1>(GetParam());
  const std::int64_t batch = std::get<2>(GetParam());
  const std::string backend = std::get<3>(GetParam());
  const Network network = architecture(name, precision.type, batch, is_small());
  // To the second plugin in this process, the first looks like a host that uses CUDA.
  const std::string options =
      fmt::format("{0}.graphs=on,{0}.tf32={1}", backend, precision.name == "tf32" ? "on" : "off");
  const Session session = open(network.bytes, only(backend).set("backend_options", options));
};

// The first run copies large tensors straight from the caller's memory, and later ones stage them
// and replay a graph.
TEST_P(FullSize, GivesTheExpectedAnswers) {
  for (int round = 0; round < (is_small() ? 1 : 3); ++round)
    expect_right(run(session, network.feeds)[0]);
}

using Times = FullSize;

TEST_P(Times, AreMeasured) {
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;
  std::vector<TensorView> inputs;
  for (const auto& [input, tensor] : network.feeds) {
    inputs.push_back(
        {input, tensor.type().type, tensor.type().shape, {tensor.data(), tensor.type().bytes()}});
  }
  session.prepare(inputs);
  for (int warm_up = 0; !is_small() && warm_up < 3; ++warm_up)
    static_cast<void>(session.run(inputs));

  std::vector<double> times;
  std::optional<Outputs> latest;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(is_small() ? 0 : 250);
  do {
    latest.reset();
    const Clock::time_point start = Clock::now();
    latest.emplace(session.run(inputs));
    times.push_back(Milliseconds(Clock::now() - start).count());
  } while (Clock::now() < end);

  const TensorView& output = (*latest)[0];
  ASSERT_NO_FATAL_FAILURE(expect_right({{output.type, output.shape}, output.bytes.data()}));
  std::ranges::sort(times);
  std::cout << fmt::format("[ TIME ] {} {} {} {} {}\n", name, precision.name, batch, backend,
                           times[times.size() / 2]);
}

auto every_setting() {
  return testing::Combine(
      testing::ValuesIn(std::vector<std::string>(kArchitectures.begin(), kArchitectures.end())),
      testing::Values(Precision{"float32", STEPDOWN_FLOAT32, 1e-4},
                      Precision{"tf32", STEPDOWN_FLOAT32, 2e-2},
                      Precision{"float16", STEPDOWN_FLOAT16, 2e-2}),
      testing::Values(1, large_batch()), testing::Values("cudnn", "cublas"));
}

std::string setting_name(const testing::TestParamInfo<Setting>& setting) {
  const auto& [name, precision, batch, backend] = setting.param;
  return fmt::format("{}_{}_{}_batch{}", backend, name, precision.name, batch);
}

INSTANTIATE_TEST_SUITE_P(Gpu, FullSize, every_setting(), setting_name);
INSTANTIATE_TEST_SUITE_P(Gpu, Times, every_setting(), setting_name);

TEST(PyTorch, IsTimed) {
  const Script outcome = run_script(
      "pytorch_times.py", {is_small() ? "small" : "full", "1", std::to_string(large_batch())});
  if (outcome == Script::kSkipped) GTEST_SKIP();
  EXPECT_EQ(outcome, Script::kSucceeded);
}

}  // namespace
}  // namespace stepdown::test
