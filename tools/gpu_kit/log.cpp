#include "tools/gpu_kit/log.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <deque>

namespace stepdown::kit {
namespace {

// For each program. The vendors' logging can print gigabytes, and a report is to be sent.
constexpr std::size_t kHeadBytes = std::size_t{640} << 10;
constexpr std::size_t kTailBytes = std::size_t{128} << 10;
constexpr std::size_t kLineBytes = std::size_t{8} << 10;

// The latest lines, up to kTailBytes.
struct Tail {
  void add(const std::string& line) {
    lines.push_back(line);
    bytes += line.size() + 1;
    while (bytes > kTailBytes) {
      bytes -= lines.front().size() + 1;
      lines.pop_front();
      ++dropped_lines;
    }
  }

  std::deque<std::string> lines;
  std::size_t bytes = 0;
  std::size_t dropped_lines = 0;
};

}  // namespace

Log::Log(const Path& file) : file_(file) {
  if (!file_) throw std::runtime_error(file.string() + " can't be written.");
}

void Log::write(const std::string& line) { file_ << line << '\n' << std::flush; }

Ending Log::run(const Command& command, const LineReader& read_line) {
  std::string settings;
  for (const auto& [name, value] : command.variables)
    settings += fmt::format("{}={} ", name, value);
  write(fmt::format("$ {}{}", settings, fmt::join(command.words, " ")));

  const Clock::time_point start = Clock::now();
  std::size_t printed_bytes = 0;
  Tail tail;
  const Ending ending = run_process(command, [&](const std::string& line) {
    const std::string kept = line.size() > kLineBytes ? line.substr(0, kLineBytes) + " ..." : line;
    printed_bytes += kept.size() + 1;
    if (printed_bytes <= kHeadBytes) {
      write(kept);
    } else {
      tail.add(kept);
    }
    return read_line(line);
  });

  if (tail.dropped_lines > 0)
    write(fmt::format("# {} lines are left out here.", tail.dropped_lines));
  for (const std::string& line : tail.lines) write(line);
  write(fmt::format("# It {} after {:.1f} s.\n", ending.text(),
                    Seconds(Clock::now() - start).count()));
  return ending;
}

}  // namespace stepdown::kit
