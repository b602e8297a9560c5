// What every command has: the flags for a session, and one way to end.
#pragma once

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <stepdown/stepdown.hpp>

#include "common/paths.hpp"

namespace stepdown::tools {

using paths::path_from_utf8;
using stepdown::detail::printable;

using Json = nlohmann::ordered_json;

struct CommonFlags {
  bool json = false;
  bool strict = false;
  bool isolate = false;
  std::optional<std::string> backends;
  std::optional<std::string> precision;
  std::optional<std::string> threads;
  std::optional<std::string> workers;
  std::optional<std::string> rank;
  std::optional<std::string> memory_limit;
  std::vector<std::string> backend_options;

  void add_to(CLI::App& app);
  // As names and values of options.
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> settings() const;
  [[nodiscard]] Options options() const;
  void note_unused_options() const;
};

// Adds a command's flags to the app, and returns what to call once they are parsed.
using Setup = std::function<int()> (*)(CLI::App& app);

// Returns the exit status: what the command returns, 1 if it throws, or 2 for wrong usage.
int run_command(int argc, char** argv, Setup setup) noexcept;

[[noreturn]] void fail_usage(std::string message, std::string found, std::string required);

CLI::Validator above_zero();

// On standard error, once however often it is said. Any thread may call it.
void note(const std::string& text);

void print_json(const Json& json);
Json reason_json(const Reason& reason);
Reason reason_from(const Json& json);

// The message and code, then found, required and remedy, each on a line after `indent`.
std::string reason_text(const Reason& reason, const std::string& indent);

}  // namespace stepdown::tools
