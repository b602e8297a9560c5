// What every test program does with --gtest_filter, tried on this one.

#include <gmock/gmock.h>

#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

Finished list_tests(const std::string& filter) {
  const Path self = std::filesystem::read_symlink("/proc/self/exe");
  return execute({self, "--gtest_list_tests", "--gtest_filter=" + filter});
}

TEST(Filter, PassesIfEachPatternSelectsATest) {
  for (const char* filter : {"*", "Filter.PassesIfEachPatternSelectsATest", "Fil?er.P*:*.Fails*",
                             "-Filter.*", "Filter.*-Filter.Fails*:Nothing*"}) {
    EXPECT_EQ(list_tests(filter).status, 0) << filter;
  }
}

TEST(Filter, FailsAndNamesAPatternThatSelectsNone) {
  const std::map<std::string, std::string> stale_pattern_of{
      {"Nothing*", "'Nothing*'"},
      {"Filter.*:Nothing*", "'Nothing*'"},
      {"Filter", "'Filter'"},
      {"Filter.Passes*:Filter.Fails*-*.Fails*", "'Filter.Fails*'"},
      {"-*", "'*'"},
      {"", "empty"}};
  for (const auto& [filter, pattern] : stale_pattern_of) {
    const Finished listed = list_tests(filter);
    EXPECT_EQ(listed.status, 1) << filter;
    EXPECT_THAT(listed.err, testing::HasSubstr(pattern)) << filter;
  }
}

}  // namespace
}  // namespace stepdown::test
