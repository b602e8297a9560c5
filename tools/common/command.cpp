#include "tools/common/command.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>
#include <mutex>
#include <set>

#include "tools/common/terminal.hpp"

namespace stepdown::tools {
namespace {

int finish_with(const Reason& reason, bool json) {
  if (json) print_json({{"error", reason_json(reason)}});
  std::cerr << "error: " << reason_text(reason, "  ").substr(2);
  return reason.code == "option.invalid" ? 2 : 1;
}

Reason usage(std::string message, std::string found = {}, std::string required = {}) {
  return {"option.invalid", std::move(message), std::move(found), std::move(required),
          "Run the command with --help to see what it takes."};
}

Reason unexpected(const CLI::App& whole) {
  const CLI::App& app = whole.get_subcommands().empty() ? whole : *whole.get_subcommands()[0];
  const std::string word = whole.remaining(true).at(0);
  std::vector<std::string> known;
  for (const CLI::App* each : app.get_subcommands({})) known.push_back(each->get_name());
  for (const CLI::Option* each :
       word.starts_with('-') ? app.get_options() : std::vector<const CLI::Option*>()) {
    if (each->nonpositional()) known.push_back(each->get_name());
  }
  Reason reason = usage("The command doesn't take this.", "'" + word + "'",
                        known.empty() ? "" : fmt::format("one of {}", fmt::join(known, ", ")));
  if (known.empty() && app.get_option_no_throw("--input") != nullptr)
    reason.remedy = "Put -i in front of an input.";
  return reason;
}

}  // namespace

void CommonFlags::add_to(CLI::App& app) {
  app.add_flag("--json", json, "Print one JSON document");
  app.add_option("--backends", backends, "The chain, in order: cudnn:1,onednn")->type_name("LIST");
  app.add_flag("--strict", strict, "Fail rather than use a second backend");
  app.add_option("--precision", precision, "With fast, float32 products may use a shorter format")
      ->type_name("exact|fast");
  app.add_option("--threads", threads, "CPU threads for one run")->type_name("N");
  app.add_flag("--isolate", isolate, "Run plugins in a worker process");
  app.add_option("--workers", workers, "Processes that share this machine")->type_name("N");
  app.add_option("--rank", rank, "Which of them this is, from 0")->type_name("I");
  app.add_option("--memory-limit", memory_limit, "The most to use on each device")
      ->type_name("2GiB");
  app.add_option("--option", backend_options, "An option for one backend; may be repeated")
      ->type_name("BACKEND.NAME=VALUE")
      ->allow_extra_args(false);
}

std::vector<std::pair<std::string, std::string>> CommonFlags::settings() const {
  std::vector<std::pair<std::string, std::string>> all;
  if (backends) all.emplace_back("backends", *backends);
  if (precision) all.emplace_back("precision", *precision);
  if (threads) all.emplace_back("threads", *threads);
  if (workers) all.emplace_back("workers", *workers);
  if (rank) all.emplace_back("rank", *rank);
  if (memory_limit) all.emplace_back("memory_limit", *memory_limit);
  if (isolate) all.emplace_back("isolate", "on");
  if (strict) all.emplace_back("strict", "on");
  for (const std::string& each : backend_options) all.emplace_back("backend_options", each);
  return all;
}

void CommonFlags::note_unused_options() const {
  if (!backends) return;
  const auto name_before = [](const std::string& text, char end) {
    return CLI::detail::to_lower(CLI::detail::trim_copy(text.substr(0, text.find(end))));
  };
  std::set<std::string> chain;
  for (const std::string& choice : CLI::detail::split(*backends, ','))
    chain.insert(name_before(choice, ':'));
  for (const std::string& option : backend_options) {
    if (chain.contains(name_before(option, '.'))) continue;
    note(fmt::format("--option {} has no effect, since --backends leaves that backend out.",
                     option));
  }
}

Options CommonFlags::options() const {
  note_unused_options();
  Options options;
  for (const auto& [name, value] : settings()) options.set(name, value);
  return options;
}

int run_command(int argc, char** argv, Setup setup) noexcept {
  // Looked for by hand, since it matters most when the command line doesn't parse.
  const bool json = std::find(argv, argv + argc, std::string_view("--json")) != argv + argc;
  const std::shared_ptr<void> terminal = prepare_terminal();
  try {
    CLI::App app;
    app.set_version_flag("--version", stepdown_version());
    const std::function<int()> body = setup(app);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& asked_for_help) {
      return app.exit(asked_for_help);
    } catch (const CLI::ExtrasError&) {
      return finish_with(unexpected(app), json);
    }
    const int status = body();
    if (std::cout.flush()) return status;
    std::cerr << "error: The result could not be written to standard output.\n";
    return 1;
  } catch (const CLI::ParseError& error) {
    return finish_with(usage(std::string(error.what()) + "."), json);
  } catch (const Error& error) {
    return finish_with(error.reason(), json);
  } catch (const std::bad_alloc&) {
    return finish_with({.code = "memory.exhausted",
                        .message = "The process ran out of memory.",
                        .remedy = "Use smaller inputs, or free some memory."},
                       json);
  } catch (const std::exception& error) {
    return finish_with({.code = "internal.error",
                        .message = "The command met a case that it doesn't handle.",
                        .found = error.what(),
                        .remedy = "Report this, with the command line."},
                       json);
  }
}

void fail_usage(std::string message, std::string found, std::string required) {
  throw Error(usage(std::move(message), std::move(found), std::move(required)));
}

CLI::Validator above_zero() {
  return {[](const std::string& text) {
            return std::strtod(text.c_str(), nullptr) > 0
                       ? ""
                       : "'" + text + "' is not a number above 0";
          },
          ""};
}

void note(const std::string& text) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::lock_guard lock(mutex);
  if (said.insert(text).second) std::cerr << "note: " << printable(text) << '\n';
}

void print_json(const Json& json) {
  std::cout << json.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

Json reason_json(const Reason& reason) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"code", reason.code},
          {"message", reason.message},
          {"found", or_null(reason.found)},
          {"required", or_null(reason.required)},
          {"remedy", reason.remedy}};
}

Reason reason_from(const Json& json) {
  const auto text = [&](const char* key) {
    return json.at(key).is_null() ? std::string() : json.at(key).get<std::string>();
  };
  return {text("code"), text("message"), text("found"), text("required"), text("remedy")};
}

std::string reason_text(const Reason& reason, const std::string& indent) {
  std::string text =
      fmt::format("{}{} [{}]\n", indent, printable(reason.message), printable(reason.code));
  const auto add = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("{}{:10}{}\n", indent, label, printable(value));
  };
  add("found", reason.found);
  add("required", reason.required);
  add("remedy", reason.remedy);
  return text;
}

}  // namespace stepdown::tools
