// The JSON that the core writes.

#include "core/base/json.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

namespace stepdown::test {
namespace {

TEST(JsonText, KeepsTheOrderOfMembersAndEveryDigit) {
  using core::Json;
  const Json::Array numbers{UINT64_MAX, INT64_MIN, 0.1, 2.0, std::nan("")};
  const Json::Array empty{Json(), Json(Json::Array()), Json::object({})};
  EXPECT_EQ(Json::object({{"z", numbers}, {"a", empty}, {"m", true}}).text(),
            R"({"z":[18446744073709551615,-9223372036854775808,0.1,2.0,null],)"
            R"("a":[null,[],{}],"m":true})");
}

TEST(JsonText, EscapesNamesAndValuesAndReplacesWhatIsNotUtf8) {
  using core::Json;
  EXPECT_EQ(Json::object({{"a\"b", "C:\\é\n\xFF"}}).text(), "{\"a\\\"b\":\"C:\\\\é\\n\uFFFD\"}");
}

}  // namespace
}  // namespace stepdown::test
