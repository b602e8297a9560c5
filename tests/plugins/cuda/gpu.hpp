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

// The parameter is the backend.
class OnBothPlugins : public testing::TestWithParam<std::string> {};

#define ON_BOTH_PLUGINS(Suite)                                             \
  INSTANTIATE_TEST_SUITE_P(Gpu, Suite, testing::Values("cublas", "cudnn"), \
                           [](const auto& backend) { return backend.param; })

}  // namespace stepdown::test
