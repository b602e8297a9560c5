#include "tools/stepdown/commands/train/bad_files.hpp"

#include <fmt/format.h>

#include "tools/common/amounts.hpp"
#include "tools/stepdown/commands/progress.hpp"

namespace stepdown::tools {

std::optional<BadFile> try_reading(const std::string& path, const std::function<void()>& read) try {
  read();
  return std::nullopt;
} catch (const Error& error) {
  if (!error.reason().code.starts_with("file.")) throw;
  return BadFile{path, error.reason()};
}

void BadFiles::add(const BadFile& file) {
  const Reason& reason = file.reason;
  if (!reasons_.emplace(file.path, reason).second) return;
  // The message for an unreadable file says no more than its name.
  const std::string why = reason.code == "file.unreadable" ? reason.found + "." : reason.message;
  ProgressBar::clear_line();
  note(fmt::format("skipping '{}': {}", file.path, why));
}

void BadFiles::note_count() const {
  if (!reasons_.empty()) note(fmt::format("skipped {}.", counted(reasons_.size(), "bad file")));
}

Json BadFiles::json() const {
  Json all = Json::array();
  for (const auto& [path, reason] : reasons_)
    all.push_back({{"file", path}, {"error", reason_json(reason)}});
  return all;
}

}  // namespace stepdown::tools
