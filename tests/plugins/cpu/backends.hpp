// For tests that run on each CPU plugin.
#pragma once

#include "tests/support/sessions.hpp"

namespace stepdown::test {

#if defined(__aarch64__)
inline constexpr bool kIsArm = true;
#else
inline constexpr bool kIsArm = false;
#endif

// The parameter is a backend's name, or "simd_avx2" for `simd` kept to AVX2. Such a test is skipped
// on a CPU that has no vector kernels, and "simd_avx2" also on Arm.
class CpuBackendTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const std::string facts = backend_in(Json::parse(backends()), backend())["devices"][0]["facts"];
    const bool has_avx = facts.ends_with("AVX2") || facts.ends_with("AVX-512");
    if (kIsArm ? GetParam() == "simd_avx2" : !has_avx) GTEST_SKIP() << facts;
  }

  static std::string backend() { return GetParam() == "simd_avx2" ? "simd" : GetParam(); }

  static Options options() {
    Options chosen = only(backend());
    if (GetParam() == "simd_avx2") chosen.set("backend_options", "simd.max_isa=avx2");
    return chosen;
  }
};

inline std::string name_of_backend(const testing::TestParamInfo<std::string>& info) {
  return info.param;
}

}  // namespace stepdown::test
