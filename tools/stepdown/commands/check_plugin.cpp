// stepdown check-plugin

#include <fmt/format.h>

#include <iostream>

#include "core/base/text.hpp"
#include "core/os/supervisor.hpp"
#include "core/probe/probe.hpp"
#include "tools/stepdown/commands/commands.hpp"
#include "tools/stepdown/formats/files.hpp"
#include "tools/stepdown/plugin_check/outcome.hpp"
#include "tools/stepdown/plugin_check/sanitizer.hpp"

namespace stepdown::tools {
namespace {

constexpr double kUsualTimeout = 120;
constexpr const char* kProbe = "probe";

struct CheckFlags {
  std::string file;
  std::optional<std::size_t> device;
  std::vector<std::string> options;
  std::optional<double> timeout;
  std::optional<std::string> only;
  std::optional<std::uint64_t> chosen_case;
  bool json = false;
};

std::string shell_word(const std::string& word) {
  const bool is_plain = word.find_first_of(" \t&;|<>()*?#'") == std::string::npos;
  return is_plain ? word : '"' + word + '"';
}

// What the checks have shown so far. As text, each is printed as it ends.
class CheckTable {
 public:
  explicit CheckTable(const CheckFlags& flags) : flags_(flags) {}

  void add(const std::string& name, const check::Outcome& outcome) {
    Json row{{"name", name}, {"passed", !outcome.failure}};
    if (outcome.failure) {
      row["reason"] = reason_json(*outcome.failure);
      row["case"] = outcome.case_text;
      row["rerun"] = rerun_command(name, outcome.case_number);
      row["output"] = printable_lines(outcome.output);
      has_failed_ = true;
    } else {
      row["covered"] = outcome.covered;
    }
    if (!flags_.json) print(row);
    rows_.push_back(std::move(row));
  }

  // Returns the exit status.
  int finish() const {
    if (flags_.json) print_json({{"schema", 1}, {"passed", !has_failed_}, {"checks", rows_}});
    return has_failed_ ? 1 : 0;
  }

 private:
  [[nodiscard]] std::string rerun_command(const std::string& name,
                                          std::uint64_t case_number) const {
    std::string command = "stepdown check-plugin " + shell_word(flags_.file);
    if (flags_.device) command += fmt::format(" --device {}", *flags_.device);
    for (const std::string& option : flags_.options) command += " --option " + shell_word(option);
    command += " --only " + name;
    if (case_number != 0) command += fmt::format(" --case {}", case_number);
    return command;
  }

  static std::string printable_lines(const std::string& text) {
    std::vector<std::string> lines = core::split(text, '\n');
    for (std::string& line : lines) line = printable(line);
    return core::join(lines, "\n");
  }

  static void print_lines(const char* label, const std::string& text) {
    for (const std::string& line : core::split(text, '\n'))
      std::cout << fmt::format("  {:10}{}\n", std::exchange(label, ""), line);
  }

  static void print(const Json& row) {
    const bool passed = row["passed"].get<bool>();
    std::cout << fmt::format("{:10}{:8}{}\n", row["name"].get<std::string>(),
                             passed ? "passed" : "FAILED", printable(row.value("covered", "")));
    if (!passed) {
      std::cout << reason_text(reason_from(row["reason"]), "  ");
      print_lines("case", row["case"]);
      print_lines("printed", row["output"]);
      print_lines("rerun", row["rerun"]);
    }
    std::cout.flush();  // Or the next check's process would print it again.
  }

  const CheckFlags& flags_;
  Json rows_ = Json::array();
  bool has_failed_ = false;
};

void validate(CheckFlags& flags) {
  std::ignore = read_file(flags.file);  // For its error.
  std::vector<std::string> names{kProbe};
  for (const check::Check& each : check::all_checks()) names.emplace_back(each.name);
  if (flags.only) flags.only = core::normalised(*flags.only);
  if (flags.only && std::ranges::count(names, *flags.only) == 0)
    fail_usage("There is no such check.", "'" + *flags.only + "'", "one of " + core::join(names));
  if (flags.chosen_case && flags.only.value_or(kProbe) == kProbe)
    fail_usage("--case needs the check that it is of.", "", "--only with a check other than probe");
}

core::Options options_for_checks(const CheckFlags& flags) {
  core::Options given;
  given.set("cache_dir", "");
  given.set("precision", "exact");  // The checks hold a device to the error that it declares.
  // The option's backend can only be this one, so it needn't be named.
  for (const std::string& each : flags.options) {
    const bool names_backend = each.find('.') < each.find('=');
    given.set("backend_options", "plugin." + each.substr(names_backend ? each.find('.') + 1 : 0));
  }
  return given.resolved();
}

// No device has to be fast to be checked.
core::Verdict probe_for_checks(const core::PluginEntry& entry, const core::Options& options,
                               std::optional<std::size_t> device) {
  core::Verdict listed = core::probe(entry, options);
  if (!device && listed.usable_device()) return listed;
  return core::probe_chosen(entry, options, std::move(listed), std::array{device.value_or(0)});
}

// A device that failed only its self-test is checked all the same, for a better account.
bool can_be_checked(const core::Verdict& verdict, std::size_t device) {
  if (device >= verdict.devices.size()) return false;
  const std::optional<Reason>& reason = verdict.devices[device].reason;
  return !reason || reason->code.starts_with("selftest.") || reason->code == "probe.crashed";
}

check::Outcome outcome_of_probe(const core::Verdict& verdict, std::size_t device) {
  if (verdict.usable_device(device))
    return {.covered = fmt::format("device {}, {}", device, verdict.devices[device].name)};
  Reason reason = verdict.why_unusable(device);
  // The probe's remedies are for a plugin's users.
  if (reason.code == "probe.crashed") reason.remedy = check::kCrashRemedy;
  if (reason.code == "selftest.wrong_result")
    reason.remedy = "The other checks look for the cause.";
  return {.failure = std::move(reason), .output = verdict.output};
}

void perform_one_here(const CheckFlags& flags, check::Job job, CheckTable& table) {
  const std::span<const check::Check> checks = check::all_checks();
  const auto is_named = [&](const check::Check& each) { return each.name == flags.only; };
  job.check = std::ranges::find_if(checks, is_named) - checks.begin();
  job.chosen_case = flags.chosen_case;
  check::Outcome outcome = check::perform_here(job);
  if (flags.chosen_case && !outcome.failure) {
    if (*flags.chosen_case > outcome.case_count) {
      fail_usage("The check has no such case.", std::to_string(*flags.chosen_case),
                 fmt::format("at most {}", outcome.case_count));
    }
    outcome.covered = fmt::format("case {} alone", *flags.chosen_case);
  }
  table.add(checks[job.check].name, outcome);
}

void perform_all_apart(const CheckFlags& flags, check::Job job, CheckTable& table) {
  const bool is_emulated = job.device.speed == STEPDOWN_SPEED_EMULATED;
  const double timeout = flags.timeout.value_or(is_emulated ? 5 * kUsualTimeout : kUsualTimeout);
  for (const check::Check& each : check::all_checks()) {
    const check::Outcome outcome = check::perform_apart(job, timeout);
    table.add(each.name, outcome);
    if (outcome.failure && each.is_basic) return;
    ++job.check;
  }
}

int check_plugin(CheckFlags flags) {
  validate(flags);
  const core::PluginEntry entry{"plugin", 0, std::filesystem::absolute(path_from_utf8(flags.file))};
  check::restart_with_sanitizer_of(entry.file);
  const core::Options options = options_for_checks(flags);
  core::ProbeRequest request{.plugin = core::os::utf8(entry.file),
                             .settings = core::settings_for(entry.name, options),
                             .backend = entry.name,
                             .chosen = {flags.device.value_or(0)}};
  const core::Verdict verdict = flags.only == kProbe
                                    ? core::run_probe_in_this_process(request)
                                    : probe_for_checks(entry, options, flags.device);
  const std::size_t device = verdict.usable_device(flags.device).value_or(flags.device.value_or(0));

  CheckTable table(flags);
  const bool goes_on = flags.only != kProbe && can_be_checked(verdict, device);
  if (!flags.only || !goes_on) table.add(kProbe, outcome_of_probe(verdict, device));
  if (!goes_on) return table.finish();

  request.settings = verdict.devices[device].proven(request.settings);
  const check::Job job{.request = request, .device = verdict.devices[device]};
  if (flags.only) {
    perform_one_here(flags, job, table);
  } else {
    perform_all_apart(flags, job, table);
  }
  return table.finish();
}

}  // namespace

Command add_check_plugin(CLI::App& parent) {
  core::os::perform_jobs_with(check::serve_job);
  const auto flags = std::make_shared<CheckFlags>();
  CLI::App& app =
      *parent.add_subcommand("check-plugin", "Hold a plugin to the ABI's rules and to reference");
  app.add_option("plugin", flags->file, "Its shared library")->required()->type_name("FILE");
  app.add_option("--device", flags->device, "Which of its devices; default the first usable one")
      ->type_name("N");
  app.add_option("--option", flags->options, "One of its options; may be repeated")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  app.add_option("--timeout", flags->timeout, "For each check; default 120, or 600 for software")
      ->check(CLI::Range(0.001, 86400.0).description(""))
      ->type_name("SECONDS");
  app.add_option("--only", flags->only, "Run one check, in this process, where a debugger sees it")
      ->type_name("CHECK");
  app.add_option("--case", flags->chosen_case, "With --only: run one of its cases")
      ->check(above_zero())
      ->type_name("N");
  app.add_flag("--json", flags->json, "Print one JSON document");
  return {&app, [flags] { return check_plugin(*flags); }};
}

}  // namespace stepdown::tools
