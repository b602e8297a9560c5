// How the plugins treat the driver and the host, which only the simulator can tell.

#include "tests/plugins/cuda/gpu.hpp"
#include "tests/support/architectures.hpp"

namespace stepdown::test {
namespace {

using Conduct = OnBothPlugins;
ON_BOTH_PLUGINS(Conduct);

Session lenet(const Options& options) { return Session(demo_file("lenet.onnx"), options); }

Feeds pictures(std::int64_t count) { return {{"image", noise({count, 1, 28, 28}, 1)}}; }

TEST_P(Conduct, WeightsAreUploadedOnceForAllShapes) {
  const Session session = lenet(only(GetParam()));
  run(session, pictures(1));
  services()->counter("bytes to device") = 0;
  run(session, pictures(3));
  EXPECT_EQ(count_of("bytes to device"), 3 * 28 * 28 * 4);
}

TEST_P(Conduct, TheHostsContextIsLeftAsItWasAndNothingLeaks) {
  run(lenet(only(GetParam())), pictures(1));
  EXPECT_EQ(services()->current(), nullptr);

  CUcontext hosts = nullptr;
  driver_call("cuDevicePrimaryCtxRetain", &hosts, 0);
  driver_call("cuCtxPushCurrent_v2", hosts);
  run(lenet(only(GetParam())), pictures(2));
  EXPECT_EQ(services()->live_objects(), 1);
  EXPECT_EQ(services()->current(), hosts);
  driver_call("cuCtxPopCurrent_v2", &hosts);
  EXPECT_EQ(services()->current(), nullptr);
  driver_call("cuDevicePrimaryCtxRelease_v2", 0);
}

TEST_P(Conduct, Tf32IsUsedOnlyOnRequest) {
  const Tensor exact = run(lenet(only("reference")), pictures(2))[0];
  for (const bool asked : {false, true}) {
    const Session session = lenet(
        only(GetParam()).set("backend_options", GetParam() + (asked ? ".tf32=on" : ".tf32=off")));
    services()->counter("TF32 operations") = 0;
    EXPECT_TRUE(close(run(session, pictures(2))[0], exact, asked ? 1e-2 : 1e-5));
    EXPECT_EQ(count_of("TF32 operations") > 0, asked);
  }
  EXPECT_EQ(failure_of([&] {
              lenet(only(GetParam()).set("backend_options", GetParam() + ".tf32=maybe"));
            }).code,
            "option.invalid");
}

TEST(Fusion, CudnnFusesBiasResidualAndRelu) {
  const Network network = architecture("ResNet50", STEPDOWN_FLOAT32, 1, true);
  const Session session = open(network.bytes, only("cudnn"));
  for (const char* name : {"fused convolutions", "cuLaunchKernel"}) services()->counter(name) = 0;
  run(session, network.feeds);
  EXPECT_EQ(count_of("fused convolutions"), 53);
  EXPECT_LE(count_of("cuLaunchKernel"), 3);  // Two pools, and the last layer's bias.
}

// Needs the machine `cudnn_without_groups`, whose GPU only one process may use.
TEST(NoEngine, TheNodeGoesToCublasOnTheSameGpuWithoutACopy) {
  const Network network = architecture("MobileNetV2", STEPDOWN_FLOAT32, 1, true);
  const Session session = open(network.bytes);
  const Tensor got = run(session, network.feeds)[0];
  EXPECT_TRUE(close(got, run(open(network.bytes, only("reference")), network.feeds)[0], 1e-4));
  std::map<std::string, int> convolutions;
  for (const auto& [node, backend] : placement(session))
    convolutions[backend] += node.starts_with("conv") ? 1 : 0;
  EXPECT_EQ(convolutions, (std::map<std::string, int>{{"cublas:0", 17}, {"cudnn:0", 35}}));

  const auto watched = {"cuStreamSynchronize", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2"};
  for (const char* name : watched) services()->counter(name) = 0;
  run(session, network.feeds);
  for (const char* name : watched) EXPECT_EQ(count_of(name), 1) << name;
  EXPECT_EQ(count_of("cuMemcpyDtoDAsync_v2"), 0);
}

// Needs the machine `small_gpu`. Whole, the columns would take 58 MiB, and the terms 43.
TEST(SmallGpu, ConvolutionsAreCutToFitABoundedWorkspace) {
  for (const auto& [op, w] :
       {std::pair("Conv", Shape{2, 3, 11, 11}), std::pair("ConvTranspose", Shape{3, 3, 9, 9})}) {
    ModelWriter model;
    model.output(model.node(op, {model.input("x", {1, 3, 215, 215}), model.weight(noise(w, 1))}));
    const Feeds feeds{{"x", noise({1, 3, 215, 215}, 2)}};
    EXPECT_TRUE(close(result_of(model, feeds, only("cublas")),
                      result_of(model, feeds, only("reference")), 1e-4));
  }
}

// The simulator itself: each of these would let a wrong plugin pass.
TEST(Simulator, DefersWorkHidesDeviceMemoryAndRefusesBadCalls) {
  const Session holds_the_context = lenet(only("cublas"));
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr memory = 0;
  int value = 7;
  int copy = 0;
  driver_call("cuDevicePrimaryCtxRetain", &context, 0);
  EXPECT_EQ(services()->enter("a call without a context"), CUDA_ERROR_INVALID_CONTEXT);
  driver_call("cuCtxPushCurrent_v2", context);
  driver_call("cuStreamCreate", &stream, 0U);
  driver_call("cuMemAlloc_v2", &memory, sizeof value);
  driver_call("cuMemcpyHtoDAsync_v2", memory, &value, sizeof value, stream);
  driver_call("cuMemcpyDtoHAsync_v2", &copy, memory, sizeof value, stream);
  EXPECT_EQ(copy, 0);
  driver_call("cuStreamSynchronize", stream);
  EXPECT_EQ(copy, 7);
  EXPECT_EXIT(copy = *std::bit_cast<volatile int*>(memory), testing::KilledBySignal(SIGSEGV), "");
  EXPECT_FALSE(services()->is_allocated(std::bit_cast<void*>(memory), sizeof value + 1));
  driver_call("cuMemFree_v2", memory);
  driver_call("cuStreamDestroy_v2", stream);
  driver_call("cuCtxPopCurrent_v2", &context);
  driver_call("cuDevicePrimaryCtxRelease_v2", 0);
}

}  // namespace
}  // namespace stepdown::test
