#include <gmock/gmock.h>

#include "tests/support/system.hpp"

// Tests see neither the user's settings nor the user's cache.
int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  for (const char* name : {"STEPDOWN_BACKENDS", "STEPDOWN_THREADS", "STEPDOWN_PLUGIN_PATH",
                           "STEPDOWN_LIBRARY_PATH", "STEPDOWN_PROBE_TIMEOUT"}) {
    ::unsetenv(name);
  }
  const stepdown::test::TemporaryFolder cache;
  const stepdown::test::Variable variable("STEPDOWN_CACHE_DIR", cache.path());
  return RUN_ALL_TESTS();
}
