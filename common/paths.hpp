// Making paths. On Windows, a path's own constructor takes a UTF-8 string for something else.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace stepdown::paths {

using Path = std::filesystem::path;

inline Path path_from_utf8(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

inline std::string utf8(const Path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

// `folder / name`, for a folder that may end in a slash, as one from a user may. With such a
// folder, libstdc++'s operator frees memory twice if an allocation fails.
inline Path child_of(const Path& folder, const Path& name) {
  return (folder.has_filename() ? folder : folder.parent_path()) / name;
}

}  // namespace stepdown::paths
