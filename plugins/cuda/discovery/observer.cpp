// The part of system.hpp's Observer that is the same on every system.

#include <algorithm>
#include <sstream>

#include "common/folder.hpp"
#include "common/text_reader.hpp"
#include "plugins/cuda/discovery/system.hpp"

namespace stepdown::cuda::system {
namespace {

// With its length before each number, so that v12.9 sorts before v12.10.
std::string sort_key(const Path& path) {
  const std::string name = utf8(path.filename());
  std::string key;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t digits = std::min(name.find_first_not_of("0123456789", at), name.size()) - at;
    if (digits > 0) key += static_cast<char>('0' + std::min<std::size_t>(digits, 9));
    key.append(name, at, std::max<std::size_t>(digits, 1));
    at += std::max<std::size_t>(digits, 1);
  }
  return key;
}

}  // namespace

std::optional<std::string> Observer::variable(const std::string& name) const {
  probe_.consulted(STEPDOWN_SOURCE_VARIABLE, name, "");
  return system::variable(name);
}

bool Observer::exists(const Path& path) const {
  std::error_code ignored;
  const bool there = std::filesystem::exists(path, ignored);
  probe_.consulted(STEPDOWN_SOURCE_PATH, utf8(path), there ? "" : "absent");
  return there;
}

std::vector<Path> Observer::children(const Path& folder, const std::string& prefix) const {
  std::vector<Path> found;
  if (!exists(folder)) return found;
  std::error_code ignored;
  for (const Path& entry : paths::list_folder(folder, ignored)) {
    if (same_name(utf8(entry.filename()).substr(0, prefix.size()), prefix)) found.push_back(entry);
  }
  std::sort(found.begin(), found.end(),
            [](const Path& a, const Path& b) { return sort_key(a) > sort_key(b); });
  return found;
}

std::vector<Path> Observer::listed_in(const std::string& name) const {
  std::vector<Path> folders;
  std::istringstream list = text_reader(variable(name).value_or(""));
  for (std::string each; std::getline(list, each, kIsWindows ? ';' : ':');) {
    if (kIsWindows) std::erase(each, '"');
    // To the loader these mean the current folder, which is never searched.
    if (each.empty() || each == "." || (kIsWindows && !path_from_utf8(each).is_absolute()))
      continue;
    std::error_code error;
    if (Path folder = absolute(path_from_utf8(each), error); !error) folders.push_back(folder);
  }
  return folders;
}

}  // namespace stepdown::cuda::system
