// Running a program that may crash, hang or flood, and reading what it prints as it does.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace stepdown::kit {

using Path = std::filesystem::path;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Variables = std::map<std::string, std::string>;

struct Command {
  std::vector<std::string> words{};
  Variables variables{};  // Besides this process's own.
  Clock::time_point deadline{};
  Seconds patience{};  // The longest that it may print nothing.
};

struct Ending {
  enum Kind {
    kExited,     // `number` is its status.
    kSignalled,  // `number` is the signal.
    kHung,       // It outlasted the patience.
    kOutOfTime,  // The deadline came, or the user interrupted the kit.
    kStopped     // The reader had seen enough.
  };

  Kind kind = kExited;
  int number = 0;

  [[nodiscard]] bool is_success() const { return kind == kExited && number == 0; }
  [[nodiscard]] std::string text() const;  // "ended with status 1"
};

// Gets each line of the standard output and error, without its newline. Returns false to stop.
using LineReader = std::function<bool(const std::string& line)>;

// Whatever the program has started is killed with it.
Ending run_process(const Command& command, const LineReader& read_line);

// From now on SIGINT, SIGTERM and SIGHUP act as the deadline, so that the report is finished.
void catch_interrupts();
bool is_interrupted();

// On the PATH, or else in one of these folders. An absolute name is only checked.
std::optional<Path> find_program(const Path& name, const std::vector<Path>& folders = {});
Path own_program();
Path make_temporary_folder();

}  // namespace stepdown::kit
