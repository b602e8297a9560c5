#include "tools/stepdown/commands/progress.hpp"

#include <fmt/format.h>

#include <iostream>

#include "core/os/environment.hpp"

namespace stepdown::tools {

void ProgressBar::show(std::size_t done, const std::string& remark) {
  constexpr std::size_t kWidth = 24;
  const Clock::time_point now = Clock::now();
  if ((visible_ && now - drawn_ < std::chrono::milliseconds(100)) || !core::os::has_terminal())
    return;
  const auto left = std::chrono::ceil<std::chrono::seconds>(
                        (now - start_) / std::max<std::size_t>(done, 1) * (total_ - done))
                        .count();
  // The cursor stays in front, so that a message from the library replaces the bar.
  std::cerr << fmt::format("[{:{}}] {}/{}  {}:{:02} left  {}\033[K\r",
                           std::string(kWidth * done / total_, '#'), kWidth, done, total_,
                           left / 60, left % 60, remark);
  drawn_ = now;
  visible_ = true;
}

void ProgressBar::clear() {
  if (visible_) std::cerr << "\033[K";
  visible_ = false;
}

void ProgressBar::clear_line() {
  if (core::os::has_terminal()) std::cerr << "\033[K";
}

}  // namespace stepdown::tools
