// Between UTF-8 and paths. On Windows, a path's own constructor takes a string for something else.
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

}  // namespace stepdown::paths
