// GoogleTest passes when its filter selects nothing, so a renamed test would silently stop running.
#pragma once

namespace stepdown::test {

// Throws unless each positive pattern of --gtest_filter matches a test that no negative pattern
// excludes. Call it after GoogleTest has read its flags.
void check_filter();

}  // namespace stepdown::test
