// The policy for codes that plugins make up. The docs' tests check the rows of Stepdown's own.

#include "core/base/reason_codes.hpp"

#include "tests/support/sessions.hpp"

namespace stepdown::test {
namespace {

TEST(ReasonCodes, AnUnknownCodeGetsThePolicyOfItsArea) {
  using core::Fault;
  using core::policy_for;
  using core::Retry;
  EXPECT_EQ(policy_for("library.acme").retry, Retry::kInWorker);
  EXPECT_EQ(policy_for("process.acme").retry, Retry::kInWorker);
  EXPECT_EQ(policy_for("backend.acme").retry, Retry::kThisBackendOnly);
  EXPECT_EQ(policy_for("input.acme").fault, Fault::kInputs);
  for (const char* code : {"device.acme", "driver.acme", "library.acme"})
    EXPECT_EQ(policy_for(code).fault, Fault::kMachine) << code;
}

TEST(ReasonCodes, ACodeThatOnlyBeginsLikeAKnownOneGetsTheDefaults) {
  for (const char* code : {"device.busy_acme", "libraryacme.missing", "acme.busy", ""}) {
    EXPECT_EQ(core::policy_for(code).retry, core::Retry::kByStatus) << code;
    EXPECT_EQ(core::policy_for(code).keep, core::Keep::kUntilChanged) << code;
  }
}

}  // namespace
}  // namespace stepdown::test
