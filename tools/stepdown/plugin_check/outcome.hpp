// Performing one check, and how it ended.
#pragma once

#include "tools/stepdown/plugin_check/checks.hpp"

namespace stepdown::tools::check {

struct Job {
  std::uint64_t check = 0;  // Of all_checks().
  std::optional<std::uint64_t> chosen_case{};
  core::ProbeRequest request{};
  plugin::DeviceInfo device{};

  auto fields() { return std::tie(check, chosen_case, request, device); }
};

struct Outcome {
  std::string covered{};
  std::optional<Reason> failure{};
  // The case that it had come to. Its number is 0 if it was between two.
  std::uint64_t case_number = 0;
  std::string case_text{};
  std::uint64_t case_count = 0;  // Those that it has, once it has passed.
  std::string output{};          // The last of what its process printed.

  auto fields() { return std::tie(covered, failure, case_number, case_text, case_count); }
};

inline constexpr const char* kCrashRemedy =
    "Run the command below in a debugger, after `gdb --args`, or on a build with "
    "-fsanitize=address.";

// Where a debugger sees it, and nothing guards against a crash or a hang.
Outcome perform_here(const Job& job);

Outcome perform_apart(const Job& job, double timeout);
// For os::perform_jobs_with.
void serve_job(const std::string& packed, const std::function<void(std::string_view)>& send);

}  // namespace stepdown::tools::check
