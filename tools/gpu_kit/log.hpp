// A stage's log. Each line reaches the file at once, so a hang or a crash loses nothing.
#pragma once

#include <fstream>

#include "tools/gpu_kit/process.hpp"

namespace stepdown::kit {

class Log {
 public:
  explicit Log(const Path& file);

  // Runs a program, and logs its command, what it prints and how it ends. Of a flood, only the
  // start and the end are kept.
  Ending run(const Command& command, const LineReader& read_line);

 private:
  void write(const std::string& line);

  std::ofstream file_;
};

}  // namespace stepdown::kit
