#include "tests/support/filter.hpp"

#include <fnmatch.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <sstream>
#include <stdexcept>

namespace stepdown::test {
namespace {

std::set<std::string> all_test_names() {
  std::set<std::string> names;
  const testing::UnitTest& program = *testing::UnitTest::GetInstance();
  for (int i = 0; i < program.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *program.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j)
      names.insert(std::string(suite.name()) + "." + suite.GetTestInfo(j)->name());
  }
  return names;
}

std::vector<std::string> split_patterns(const std::string& list) {
  std::vector<std::string> patterns;
  std::istringstream stream(list);
  for (std::string pattern; std::getline(stream, pattern, ':');) patterns.push_back(pattern);
  return patterns;
}

// A predicate on the names of tests.
auto matched_by(const std::string& pattern) {
  return [&](const std::string& name) { return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0; };
}

}  // namespace

void check_filter() {
  // A filter is POSITIVE:POSITIVE-NEGATIVE:NEGATIVE. One that starts with the dash implies `*`.
  std::string filter = testing::GTEST_FLAG(filter);
  if (filter.starts_with('-')) filter.insert(0, "*");
  const std::size_t dash = filter.find('-');
  const std::string positive = filter.substr(0, dash);
  const std::string negative = dash == std::string::npos ? "" : filter.substr(dash + 1);
  if (positive.empty()) throw std::runtime_error("The filter is empty, and so selects no test.");

  std::set<std::string> names = all_test_names();
  for (const std::string& pattern : split_patterns(negative))
    std::erase_if(names, matched_by(pattern));

  for (const std::string& pattern : split_patterns(positive)) {
    // The GPU kit passes thousands of whole names, which need no search.
    if (names.contains(pattern)) continue;
    if (std::none_of(names.begin(), names.end(), matched_by(pattern)))
      throw std::runtime_error("The filter's pattern '" + pattern + "' selects no test.");
  }
}

}  // namespace stepdown::test
