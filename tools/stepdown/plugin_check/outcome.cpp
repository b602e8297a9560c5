#include "tools/stepdown/plugin_check/outcome.hpp"

#include "core/plugin/abi.hpp"
#include "core/probe/crash_reasons.hpp"
#include "core/probe/serialise.hpp"

namespace stepdown::tools::check {
namespace {

// A check's process sends its outcome so far before each case, so that a crash loses nothing.
struct Message {
  Outcome outcome{};
  std::uint8_t is_final = 0;

  auto fields() { return std::tie(outcome, is_final); }
};

Outcome perform(const Job& job, const std::function<void(const Outcome&)>& on_progress) {
  Outcome outcome;
  Cases cases(job.chosen_case, [&](std::uint64_t number, const std::string& text) {
    outcome.case_number = number;
    outcome.case_text = text;
    on_progress(outcome);
  });
  try {
    const core::os::Path file = core::os::path_from_utf8(job.request.plugin);
    const Subject subject{core::load_plugin(file), file, job.device, job.request.settings, cases};
    std::string covered = all_checks()[job.check].perform(subject);
    return {.covered = std::move(covered), .case_count = cases.count()};
  } catch (const Error& error) {
    outcome.failure = error.reason();
    return outcome;
  }
}

}  // namespace

Outcome perform_here(const Job& job) {
  return perform(job, [](const Outcome&) {});
}

void serve_job(const std::string& packed, const std::function<void(std::string_view)>& send) {
  const Job job = core::serialise::unpack<Job>(packed).value_or(Job());
  const auto tell = [&](const Outcome& so_far) { send(core::serialise::encode(Message{so_far})); };
  send(core::serialise::encode(Message{perform(job, tell), 1}));
}

Outcome perform_apart(const Job& job, double timeout) {
  using End = core::os::Outcome;
  const End end =
      core::os::run_apart({core::serialise::pack(job)}, core::os::deadline_in(timeout))[0];
  const std::vector<Message> messages = core::serialise::decode<Message>(end.sent);
  const Message last = messages.empty() ? Message() : messages.back();
  Outcome outcome = last.outcome;
  outcome.output = end.output;
  const bool has_finished = last.is_final != 0;
  const bool has_exited_cleanly = end.end == End::kExited && end.number == 0;
  if (outcome.failure || (has_finished && has_exited_cleanly)) return outcome;

  outcome.failure =
      core::reason_for_crash(end, has_finished ? "exiting" : "being checked", timeout);
  if (end.end == End::kNotStarted) return outcome;
  outcome.failure->required = "a check that finishes";
  if (end.end == End::kTimedOut) {
    outcome.failure->remedy =
        "If the device is only slow, raise --timeout. Otherwise interrupt the command below in a "
        "debugger.";
  } else if (end.output.find("SUMMARY: ") != std::string::npos) {
    outcome.output.clear();  // Only the end of the report is left, which tells the least.
    outcome.failure->remedy = "The command below prints the sanitizer's whole report.";
  } else {
    outcome.failure->remedy = kCrashRemedy;
  }
  return outcome;
}

}  // namespace stepdown::tools::check
