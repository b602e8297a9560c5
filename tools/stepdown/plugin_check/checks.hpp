// The checks of `stepdown check-plugin`. Each loads the plugin, so as a rule each runs in a process
// of its own.
#pragma once

#include "core/probe/probe_task.hpp"

namespace stepdown::tools::check {

// The cases of one check. They are numbered from 1, in the same way each time, so that one can be
// run again by itself.
class Cases {
 public:
  // Takes a case's number, or 0 for what the check does between them, and its description.
  using Listener = std::function<void(std::uint64_t number, const std::string& text)>;

  Cases(std::optional<std::uint64_t> chosen, Listener listener)
      : chosen_(chosen), listener_(std::move(listener)) {}

  // Numbers the next case, and performs it unless another was chosen.
  void next(const std::function<void()>& body) {
    ++count_;
    if (chosen_.value_or(count_) != count_) return;
    current_ = count_;
    body();
    current_ = 0;
  }

  // Comes before the plugin is called, so that a crash can be told with what caused it.
  void describe(const std::string& text) const { listener_(current_, text); }

  [[nodiscard]] std::uint64_t count() const { return count_; }

 private:
  std::optional<std::uint64_t> chosen_;
  Listener listener_;
  std::uint64_t count_ = 0;
  std::uint64_t current_ = 0;
};

struct Subject {
  const stepdown_plugin& table;
  core::os::Path file;
  plugin::DeviceInfo device;
  plugin::Settings settings;
  Cases& cases;
};

struct Check {
  const char* name;
  // Returns what it covered. Throws an Error for the case that was described last.
  std::string (*perform)(const Subject&);
  bool is_basic = false;  // If it fails, the later checks would only meet the same fault.
};

// In the order in which they run.
std::span<const Check> all_checks();

[[noreturn]] void fail_rule(std::string message, std::string found, std::string required);

std::string check_abi(const Subject& subject);
std::string check_memory(const Subject& subject);
std::string check_ops(const Subject& subject);
std::string check_graphs(const Subject& subject);
std::string check_numbers(const Subject& subject);
std::string check_sizes(const Subject& subject);
std::string check_shapes(const Subject& subject);
std::string check_programs(const Subject& subject);
std::string check_settings(const Subject& subject);
std::string check_threads(const Subject& subject);
std::string check_leaks(const Subject& subject);
std::string check_failures(const Subject& subject);

}  // namespace stepdown::tools::check
