#include "common/folder.hpp"

#include <dirent.h>

#include <cerrno>
#include <memory>

namespace stepdown::paths {

std::vector<Path> list_folder(const Path& folder, std::error_code& error) {
  std::vector<Path> entries;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), ::closedir);
  while (stream) {
    errno = 0;  // Only this tells the end of the folder from a failure.
    const dirent* entry = ::readdir(stream.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") entries.push_back(child_of(folder, name));
  }
  // What opendir left if it failed; or else the last readdir, which is 0 at the folder's end.
  error = std::error_code(errno, std::generic_category());
  return entries;
}

}  // namespace stepdown::paths
