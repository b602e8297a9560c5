#include "core/os/storage.hpp"

namespace stepdown::core::os {

std::vector<Path> partials_of(const Path& path) {
  std::vector<Path> partials;
  std::error_code error;
  for (std::filesystem::directory_iterator each(path.parent_path(), error), end;
       !error && each != end; each.increment(error)) {
    const Path numbered = each->path().stem();
    if (each->path().extension() != ".partial" || numbered.stem() != path.filename()) continue;
    const std::string dot_and_number = utf8(numbered.extension());
    if (dot_and_number.size() > 1 &&
        dot_and_number.find_first_not_of("0123456789", 1) == std::string::npos)
      partials.push_back(each->path());
  }
  return partials;
}

}  // namespace stepdown::core::os
