#include "core/options/options.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "core/base/text.hpp"
#include "core/options/launcher.hpp"
#include "core/os/environment.hpp"
#include "core/os/storage.hpp"

namespace stepdown::core {
namespace {

constexpr int kMaxCount = 1024;  // Of threads and of workers.

// Thrown by parsers, which don't know where their text came from.
struct Malformed {
  std::string required;
};

[[noreturn]] void fail_value(std::string_view what, std::string_view value, std::string required) {
  throw Error({.code = "option.invalid",
               .message = fmt::format("{} has a value that can't be used.", what),
               .found = fmt::format("'{}'", value),
               .required = std::move(required),
               .remedy = "Correct the value, or leave it unset."});
}

template <class T>
std::optional<T> parse_number(std::string_view spaced) {
  const std::string text = normalised(spaced);
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

bool parse_switch(std::string_view text) {
  const std::string word = normalised(text);
  if (word == "1" || word == "on" || word == "true" || word == "yes") return true;
  if (word == "0" || word == "off" || word == "false" || word == "no") return false;
  throw Malformed{"on or off"};
}

stepdown_precision parse_precision(std::string_view text) {
  const std::string word = normalised(text);
  if (word == "exact") return STEPDOWN_PRECISION_EXACT;
  if (word == "fast") return STEPDOWN_PRECISION_FAST;
  throw Malformed{"exact or fast"};
}

stepdown_log_level parse_log_level(std::string_view text) {
  const std::string word = normalised(text);
  if (word == "off") return STEPDOWN_LOG_OFF;
  if (word == "warning") return STEPDOWN_LOG_WARNING;
  if (word == "debug") return STEPDOWN_LOG_DEBUG;
  throw Malformed{"off, warning or debug"};
}

// Made absolute now: the host may change its directory before they are used.
os::Path parse_folder(std::string_view text) {
  std::error_code error;
  os::Path folder = std::filesystem::absolute(os::path_from_utf8(text), error);
  if (error) throw Malformed{"an absolute path, since the current folder is gone"};
  return folder;
}

std::vector<os::Path> parse_folders(std::string_view text) {
  std::vector<os::Path> folders;
  for (const std::string& each : split(text, os::kPathSeparator))
    folders.push_back(parse_folder(each));
  return folders;
}

void set_backends(Options& options, std::string_view text) {
  std::vector<BackendChoice> choices;
  for (const std::string& each : split(text, ',')) choices.push_back(BackendChoice::parse(each));
  if (choices.empty()) throw Malformed{"backend names with commas between"};
  options.backends = std::move(choices);
}

void add_backend_options(Options& options, std::string_view text) {
  auto all = options.backend_options;
  for (const std::string& each : split(text, ',')) {
    const std::size_t dot = each.find('.');
    const std::size_t equals = each.find('=');
    if (equals == std::string::npos || dot > equals) throw Malformed{"BACKEND.NAME=VALUE"};
    all[normalised(each.substr(0, dot))][normalised(each.substr(dot + 1, equals - dot - 1))] =
        join(split(each.substr(equals + 1), ','));
  }
  options.backend_options = std::move(all);
}

int parse_count(std::string_view text, int least) {
  const int count = parse_number<int>(text).value_or(-1);
  if (count < least || count > kMaxCount)
    throw Malformed{fmt::format("a whole number from {} to {}", least, kMaxCount)};
  return count;
}

double parse_seconds(std::string_view text) {
  const double seconds = parse_number<double>(text).value_or(0);
  if (!(seconds > 0 && seconds <= 86400)) throw Malformed{"seconds, above 0 and up to 86400"};
  return seconds;
}

// "2GiB" and "2G" count in 1024s, and "2GB" in 1000s.
std::uint64_t parse_size(std::string_view spaced) {
  const std::string text = normalised(spaced);
  const std::size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string unit = text.substr(end);
  double scale = unit.empty() || unit == "b" ? 1 : 0;
  double power = 0;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    ++power;
    if (unit == prefix || unit == prefix + "ib") scale = std::pow(1024, power);
    if (unit == prefix + "b") scale = std::pow(1000, power);
  }
  const double bytes = parse_number<double>(text.substr(0, end)).value_or(0) * scale;
  if (!(bytes >= 1 && bytes < 1e18)) throw Malformed{"a size, such as 2GiB or 500MB"};
  return static_cast<std::uint64_t>(bytes);
}

struct Setting {
  std::string_view name;
  const char* variable;
  void (*set)(Options&, std::string_view);
};

constexpr Setting kSettings[] = {
    {"backends", "STEPDOWN_BACKENDS", set_backends},
    {"cpu_only", nullptr,
     [](Options& o, std::string_view text) { o.cpu_only = parse_switch(text); }},
    {"strict", nullptr, [](Options& o, std::string_view text) { o.strict = parse_switch(text); }},
    {"backend_options", nullptr, add_backend_options},
    {"precision", "STEPDOWN_PRECISION",
     [](Options& o, std::string_view text) { o.precision = parse_precision(text); }},
    {"threads", "STEPDOWN_THREADS",
     [](Options& o, std::string_view text) { o.threads = parse_count(text, 1); }},
    {"isolate", "STEPDOWN_ISOLATE",
     [](Options& o, std::string_view text) { o.isolate = parse_switch(text); }},
    {"hang_timeout", "STEPDOWN_HANG_TIMEOUT",
     [](Options& o, std::string_view text) { o.hang_timeout = parse_seconds(text); }},
    {"workers", "STEPDOWN_WORKERS",
     [](Options& o, std::string_view text) { o.workers = parse_count(text, 1); }},
    {"rank", "STEPDOWN_RANK",
     [](Options& o, std::string_view text) { o.rank = parse_count(text, 0); }},
    {"memory_limit", "STEPDOWN_MEMORY_LIMIT",
     [](Options& o, std::string_view text) { o.memory_limit = parse_size(text); }},
    {"plugin_path", "STEPDOWN_PLUGIN_PATH",
     [](Options& o, std::string_view text) { o.plugin_path = parse_folders(text); }},
    {"library_path", "STEPDOWN_LIBRARY_PATH",
     [](Options& o, std::string_view text) { o.library_path = parse_folders(text); }},
    {"cache_dir", "STEPDOWN_CACHE_DIR",
     [](Options& o, std::string_view text) {
       o.cache_dir = text.empty() ? "" : parse_folder(text);
     }},
    {"external_data_dir", nullptr,
     [](Options& o, std::string_view text) {
       o.external_data_dir = text.empty() ? "" : parse_folder(text);
     }},
    {"probe_timeout", "STEPDOWN_PROBE_TIMEOUT",
     [](Options& o, std::string_view text) { o.probe_timeout = parse_seconds(text); }},
    {"probe_in_host", "STEPDOWN_PROBE_IN_HOST",
     [](Options& o, std::string_view text) { o.probe_in_host = parse_switch(text); }},
    {"plugin_log", "STEPDOWN_PLUGIN_LOG",
     [](Options& o, std::string_view text) { o.log_level = parse_log_level(text); }},
    {"refresh", nullptr, [](Options& o, std::string_view text) { o.refresh = parse_switch(text); }},
    {"environment", nullptr,
     [](Options& o, std::string_view text) { o.environment = parse_switch(text); }},
};

void apply(const Setting& setting, Options& options, std::string_view value,
           const std::string& what) {
  try {
    setting.set(options, value);
  } catch (const Malformed& malformed) {
    fail_value(what, value, malformed.required);
  }
}

void take_launchers_word(Options& options) {
  const Launcher launcher = options.environment ? Launcher::find(os::variable) : Launcher();
  if (options.workers == 0) options.workers = launcher.workers;
  if (!options.rank && launcher.rank < options.workers) options.rank = launcher.rank;
  if (options.rank >= options.workers) {
    fail_value("Option 'rank'", std::to_string(options.rank.value_or(0)),
               fmt::format("a number below `workers`, which is {}", options.workers));
  }
  // CUDA_VISIBLE_DEVICES and its like.
  options.launcher_chose_devices =
      options.workers > 1 && options.environment &&
      (launcher.chose_devices || os::differs_from_parent("_VISIBLE_DEVICES"));
  if (options.threads == 0)
    options.threads = std::min(launcher.threads_for(options.workers), kMaxCount);
}

}  // namespace

BackendChoice BackendChoice::parse(std::string_view text) {
  const std::size_t colon = text.find(':');
  BackendChoice choice{normalised(text.substr(0, colon))};
  if (colon == std::string_view::npos) return choice;
  choice.device = parse_number<std::size_t>(text.substr(colon + 1));
  if (!choice.device) fail_value("A choice of backend", text, "NAME, or NAME:DEVICE as in cudnn:1");
  return choice;
}

std::string BackendChoice::text() const {
  return device ? fmt::format("{}:{}", name, *device) : name;
}

void Options::set(std::string_view name, std::string_view value) {
  std::vector<std::string> known;
  for (const Setting& setting : kSettings) {
    known.emplace_back(setting.name);
    if (setting.name != normalised(name)) continue;
    apply(setting, *this, value, fmt::format("Option '{}'", setting.name));
    given.insert(setting.name);
    return;
  }
  fail_unknown_name("option", name, known);
}

Options Options::resolved() const {
  Options options = *this;
  for (const Setting& setting : kSettings) {
    if (!environment || setting.variable == nullptr || given.contains(setting.name)) continue;
    const std::string value = os::variable(setting.variable).value_or("");
    if (!normalised(value).empty()) apply(setting, options, value, setting.variable);
  }
  if (options.hang_timeout == 0) options.hang_timeout = options.probe_timeout;
  take_launchers_word(options);
  if (options.cache_dir.empty() && !given.contains("cache_dir") &&
      !os::user_cache_folder().empty()) {
    options.cache_dir = os::user_cache_folder() / "stepdown";
  }
  return options;
}

std::vector<std::string> option_variables() {
  std::vector<std::string> names;
  for (const Setting& setting : kSettings) {
    if (setting.variable != nullptr) names.emplace_back(setting.variable);
  }
  return names;
}

void fail_unknown_name(std::string_view what, std::string_view name,
                       const std::vector<std::string>& known) {
  throw Error({.code = "option.invalid",
               .message = fmt::format("There is no {} named '{}'.", what, name),
               .found = fmt::format("'{}'", name),
               .required = known.empty() ? "none: it takes no options" : "one of " + quoted(known),
               .remedy = suggestion(name, known, "Correct the name, or leave it out.")});
}

}  // namespace stepdown::core
