#include "core/chain/backend_log.hpp"

#include <fmt/format.h>

#include "core/os/environment.hpp"
#include "core/os/fork.hpp"
#include "core/plugin/log.hpp"

namespace stepdown::core {
namespace {

std::string line_for_user(const std::string& device, const std::string& text) {
  return fmt::format("stepdown: {}: {}", device, text);
}

}  // namespace

void BackendLog::write(const std::string& device, const std::string& text) {
  if (!sink_) return os::print_line(line_for_user(device, text));
  const std::lock_guard lock(mutex_);
  if (waiting_.size() < kMaxWaitingLogLines) {
    waiting_.push_back({device, text});
  } else {
    waiting_.back() = {device, kLinesWereDropped};
  }
  has_lines_ = true;
}

void BackendLog::deliver() {
  if (!has_lines_) return;
  std::unique_lock lock(mutex_);
  const std::vector<Line> lines = std::exchange(waiting_, {});
  has_lines_ = false;
  lock.unlock();

  const os::OutOfCall out;
  for (const auto& [device, text] : lines) {
    sink_(line_for_user(device, text), {.code = "backend.log",
                                        .message = text,
                                        .found = device,
                                        .remedy = "See the plugin's own manual."});
  }
}

}  // namespace stepdown::core
