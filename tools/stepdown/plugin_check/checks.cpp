#include "tools/stepdown/plugin_check/checks.hpp"

namespace stepdown::tools::check {

std::span<const Check> all_checks() {
  static constexpr Check kChecks[] = {{"abi", check_abi},
                                      {.name = "memory", .perform = check_memory, .is_basic = true},
                                      {.name = "ops", .perform = check_ops, .is_basic = true},
                                      {"graphs", check_graphs},
                                      {"numbers", check_numbers},
                                      {"sizes", check_sizes},
                                      {"shapes", check_shapes},
                                      {"programs", check_programs},
                                      {"settings", check_settings},
                                      {"threads", check_threads},
                                      {"leaks", check_leaks},
                                      {"failures", check_failures}};
  return kChecks;
}

void fail_rule(std::string message, std::string found, std::string required) {
  throw Error({"plugin.invalid", std::move(message), std::move(found), std::move(required),
               "See the contracts in stepdown/plugin.h, and the guide to plugins."});
}

}  // namespace stepdown::tools::check
