// A bar on standard error, if that is a terminal.
#pragma once

#include <chrono>
#include <string>

namespace stepdown::tools {

class ProgressBar {
 public:
  explicit ProgressBar(std::size_t total) : total_(total) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void show(std::size_t done, const std::string& remark);
  // Call this before printing anything else.
  void clear();
  // The same, for code that doesn't know whether a bar is shown.
  static void clear_line();

 private:
  using Clock = std::chrono::steady_clock;

  std::size_t total_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_{};
  bool visible_ = false;
};

}  // namespace stepdown::tools
