// For tests that run on the GPU of STEPDOWN_TEST_MACHINE.
#pragma once

#include "tests/gpusim/services.hpp"
#include "tests/support/machine.hpp"

namespace stepdown::test {

// Null on a real GPU, and before a session has loaded the driver.
using gpusim::services;

inline std::int64_t count_of(const std::string& name) { return services()->counter(name); }

template <class... Arguments>
void driver_call(const char* name, Arguments... arguments) {
  void* function = gpusim::symbol(gpusim::loaded_driver(), name);
  ASSERT_EQ(reinterpret_cast<CUresult (*)(Arguments...)>(function)(arguments...), CUDA_SUCCESS)
      << name;
}

// The first GPU's primary context, held and current as a host that uses CUDA itself would have it.
struct HostContext {
  HostContext() {
    driver_call("cuDevicePrimaryCtxRetain", &handle, 0);
    driver_call("cuCtxPushCurrent_v2", handle);
  }
  HostContext(const HostContext&) = delete;
  HostContext& operator=(const HostContext&) = delete;
  ~HostContext() {
    driver_call("cuCtxPopCurrent_v2", &handle);
    driver_call("cuDevicePrimaryCtxRelease_v2", 0);
  }

  CUcontext handle = nullptr;
};

inline int simulated_capability() {
  const HostContext hosts;
  return services()->card(hosts.handle).capability;
}

inline Session lenet(const Options& options) { return Session(demo_file("lenet.onnx"), options); }

inline Feeds pictures(std::int64_t count) { return {{"image", noise({count, 1, 28, 28}, 1)}}; }

// The parameter is the backend.
class OnBothPlugins : public testing::TestWithParam<std::string> {};

#define ON_BOTH_PLUGINS(Suite)                                             \
  INSTANTIATE_TEST_SUITE_P(Gpu, Suite, testing::Values("cublas", "cudnn"), \
                           [](const auto& backend) { return backend.param; })

// A case for each seed, so that one that fails on a real GPU can be run again alone.
class Seeded : public testing::TestWithParam<std::tuple<std::string, unsigned>> {
 protected:
  const std::string backend = std::get<0>(GetParam());
  const unsigned seed = std::get<1>(GetParam());
};

#define WITH_SEEDS(Suite, count)                                                                   \
  INSTANTIATE_TEST_SUITE_P(                                                                        \
      Gpu, Suite, testing::Combine(testing::Values("cublas", "cudnn"), testing::Range(0U, count)), \
      [](const auto& each) {                                                                       \
        return std::get<0>(each.param) + "_" + std::to_string(std::get<1>(each.param));            \
      })

}  // namespace stepdown::test
