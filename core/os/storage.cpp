#include "core/os/storage.hpp"

#include "common/folder.hpp"

namespace stepdown::core::os {

std::vector<Path> partials_of(const Path& path) {
  std::vector<Path> partials;
  std::error_code ignored;
  for (const Path& file : paths::list_folder(path.parent_path(), ignored)) {
    const Path numbered = file.stem();
    if (file.extension() != ".partial" || numbered.stem() != path.filename()) continue;
    const std::string dot_and_number = utf8(numbered.extension());
    if (dot_and_number.size() > 1 &&
        dot_and_number.find_first_not_of("0123456789", 1) == std::string::npos)
      partials.push_back(file);
  }
  return partials;
}

}  // namespace stepdown::core::os
