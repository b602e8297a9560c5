#include "tools/gpu_kit/probe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace stepdown::kit {
namespace {

using Json = nlohmann::json;

// The default of `probe_timeout`. The kit allows more, since a cold disk would waste the whole run.
constexpr double kUsualTimeout = 30;

std::string text(const Json& json) { return json.is_string() ? json.get<std::string>() : ""; }

Failure failure_of(const std::string& who, const Json& reason) {
  Failure failure{fmt::format("{}: {} [{}]", who, text(reason["message"]), text(reason["code"])),
                  {}};
  for (const char* field : {"found", "required", "remedy"}) {
    if (!reason[field].is_null())
      failure.details.push_back(fmt::format("{:10}{}", field, text(reason[field])));
  }
  return failure;
}

// Sessions take the first usable device, so that is the one that the later stages check.
void describe(const Json& backend, const Stage& stage) {
  StageResult& result = stage.result;
  const Json& devices = backend["devices"];
  const Json& device =
      *std::ranges::find_if(devices, [](const Json& each) { return each["usable"] == true; });
  const std::string id = text(device["id"]);
  std::string line = fmt::format("{}: {}, {}", id, text(device["name"]), text(device["facts"]));
  for (const Json& library : device["libraries"])
    line += fmt::format("; {} {}", text(library["name"]), text(library["version"]));
  const double seconds = backend["probe"]["seconds"];
  result.note(fmt::format("{}. Its probe took {:.1f} s{}.", line, seconds,
                          seconds > kUsualTimeout ? ", which is past the usual limit" : ""));
  const std::size_t failures = result.failures.size();
  for (const Json& tier : device["tiers"]) {
    if (tier["usable"] == true) continue;
    result.failures.push_back(failure_of(id, tier["reason"]));
    stage.kit.tiers_off.push_back(text(backend["name"]) + " " + text(tier["name"]));
  }
  result.passed += result.failures.size() == failures ? 1 : 0;
}

// It keeps its own time for each plugin, and prints nothing until all are done.
Command rtinfo(const Kit& kit, std::vector<std::string> arguments, Variables variables = {}) {
  arguments.insert(arguments.begin(), kit.build / "bin/rtinfo");
  Command command = kit.command(std::move(arguments), std::move(variables));
  command.patience = Seconds::max();
  return command;
}

// The JSON of a fresh probe. Without one, the stage's result says why.
std::optional<Json> probe(const Stage& stage) {
  const auto [lines, ending] = stage.capture(rtinfo(stage.kit, {"--json", "--refresh"}));
  if (ending.kind == Ending::kOutOfTime) {
    stage.result.cut_short = Kit::why_out_of_time();
    return std::nullopt;
  }
  const auto start =
      std::ranges::find_if(lines, [](const std::string& line) { return line.starts_with('{'); });
  Json info = Json::parse(fmt::format("{}", fmt::join(start, lines.end(), "\n")), nullptr, false);
  if (info.contains("backends")) return info;
  stage.result.failures.push_back(
      {fmt::format("rtinfo listed no backends, and {}.", ending.text()), lines});
  return std::nullopt;
}

bool has_timed_out(const Json& info) {
  return info.dump().find(R"("code":"probe.timed_out")") != std::string::npos;
}

// After a failure it probes once more, with what the vendors print, and keeps that verdict apart.
void log_details(const Stage& stage) {
  const Kit& kit = stage.kit;
  Variables variables;
  if (!stage.result.failures.empty()) {
    variables = kVendorLogging;
    variables["STEPDOWN_CACHE_DIR"] = kit.scratch / "logged";
    variables["STEPDOWN_PROBE_TIMEOUT"] = "15";
  }
  stage.capture(rtinfo(kit, {"--verbose"}, variables));
  if (const std::optional<Path> smi = find_program("nvidia-smi", {"/usr/local/nvidia/bin"})) {
    Command command = kit.command({*smi});
    command.patience = Seconds(10);
    stage.capture(command);
  }
}

}  // namespace

void probe_stage(const Stage& stage) {
  Kit& kit = stage.kit;
  StageResult& result = stage.result;
  kit.unusable_backends = kBackends;

  std::optional<Json> info = probe(stage);
  if (info && has_timed_out(*info)) {
    result.note(
        "The first probe timed out, as it may on a cold disk. These are the second's results.");
    info = probe(stage);
  }
  if (!info) return;
  for (const Json& backend : info->at("backends")) {
    const std::string name = text(backend["name"]);
    if (std::ranges::count(kBackends, name) == 0) continue;
    if (backend["usable"] == true) {
      std::erase(kit.unusable_backends, name);
      describe(backend, stage);
    } else {
      result.failures.push_back(failure_of(name, backend["reason"]));
    }
  }
  if (!kit.unusable_backends.empty() && result.failures.empty())
    result.failures.push_back({"The kit lacks a GPU plugin. Copy it again, whole.", {}});
  kit.report.write();
  log_details(stage);
}

}  // namespace stepdown::kit
