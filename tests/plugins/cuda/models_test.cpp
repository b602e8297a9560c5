// Whole networks. What the calls to the driver were is checked in simulation only.

#include "tests/plugins/cuda/gpu.hpp"
#include "tests/support/architectures.hpp"

namespace stepdown::test {
namespace {

void expect_steady(const Session& session, const Network& network) {
  const std::vector<std::string> watched{
      "cuMemAlloc_v2",        "cuMemHostAlloc",  "cuStreamCreate", "host waits",
      "cuMemcpyDtoHAsync_v2", "bytes to device", "TF32 operations"};
  for (const std::string& name : watched) services()->counter(name) = 0;
  run(session, network.feeds);
  std::int64_t input_bytes = 0;
  for (const auto& [name, tensor] : network.feeds)
    input_bytes += static_cast<std::int64_t>(tensor.type().bytes());
  std::vector<std::int64_t> counts;
  std::transform(watched.begin(), watched.end(), std::back_inserter(counts), count_of);
  EXPECT_THAT(counts, testing::ElementsAre(0, 0, 0, 1, 1, input_bytes, 0));
}

class Architectures : public testing::TestWithParam<const char*> {
 protected:
  static void check(Type type, double tolerance) {
    const Network network = architecture(GetParam(), type, type == STEPDOWN_FLOAT32 ? 2 : 1, true);
    const Tensor expected = run(open(network.bytes, only("reference")), network.feeds)[0];
    for (const std::string backend : {"cublas", "cudnn"}) {
      SCOPED_TRACE(backend);
      const Session session = open(network.bytes, only(backend));
      EXPECT_TRUE(close(run(session, network.feeds)[0], expected, tolerance));
      if (services() != nullptr && type == STEPDOWN_FLOAT32) expect_steady(session, network);
    }
  }
};

TEST_P(Architectures, StayOnTheDeviceInFloat32) { check(STEPDOWN_FLOAT32, 1e-4); }
TEST_P(Architectures, RunInFloat16) { check(STEPDOWN_FLOAT16, 2e-2); }
TEST_P(Architectures, RunInBfloat16) { check(STEPDOWN_BFLOAT16, 6e-2); }
TEST_P(Architectures, RunInFloat64) { check(STEPDOWN_FLOAT64, 1e-10); }

INSTANTIATE_TEST_SUITE_P(Gpu, Architectures, testing::ValuesIn(kArchitectures),
                         [](const auto& name) { return name.param; });

// Needs the machine `real_heuristics` or `real_heuristics_9_10`.
using RealCudnn = Architectures;

TEST_P(RealCudnn, PlansEveryConvolutionAtFullSize) {
  const Json info = backend_in(Json::parse(backends({})), "cudnn");
  ASSERT_GE(info["devices"].size(), 3);
  for (const auto& [type, batch, tf32] :
       {std::tuple(STEPDOWN_FLOAT32, 1, "off"), std::tuple(STEPDOWN_FLOAT32, 8, "on"),
        std::tuple(STEPDOWN_FLOAT16, 8, "off"), std::tuple(STEPDOWN_BFLOAT16, 8, "off"),
        std::tuple(STEPDOWN_FLOAT64, 1, "off")}) {
    const Network network = architecture(GetParam(), type, batch, false);
    for (const Json& each : info["devices"]) {
      const std::string device = each["id"];
      SCOPED_TRACE(testing::Message()
                   << device << ", " << type_info(type).name << ", tf32 " << tf32);
      const Session session = open(
          network.bytes, only(device).set("backend_options", std::string("cudnn.tf32=") + tf32));
      services()->counter("real plans") = 0;
      EXPECT_EQ(failure_of([&] { session.prepare({}); }), Reason{.code = "no error"});
      EXPECT_EQ(count_of("real plans") > 0, GetParam() != std::string("MiniLM"));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Deviceless, RealCudnn, testing::ValuesIn(kArchitectures),
                         [](const auto& name) { return name.param; });

}  // namespace
}  // namespace stepdown::test
