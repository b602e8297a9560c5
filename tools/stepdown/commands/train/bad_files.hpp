// The files that training goes on without.
#pragma once

#include "tools/common/command.hpp"

namespace stepdown::tools {

struct BadFile {
  std::string path;
  Reason reason;
};

// Calls `read`. If that fails by the file's own fault, returns why. Other errors pass.
std::optional<BadFile> try_reading(const std::string& path, const std::function<void()>& read);

class BadFiles {
 public:
  // Names it on standard error, unless it has been named.
  void add(const BadFile& file);
  void note_count() const;
  // The "skipped" of docs/json.md.
  [[nodiscard]] Json json() const;

 private:
  std::map<std::string, Reason> reasons_;
};

}  // namespace stepdown::tools
