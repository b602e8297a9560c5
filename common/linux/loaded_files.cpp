#include "common/linux/loaded_files.hpp"

#include <link.h>

#include <cstring>
#include <new>

namespace stepdown::paths {

std::vector<std::string> loaded_files() {
  const auto add_file = [](dl_phdr_info* info, std::size_t /*size*/, void* list) {
    // The program itself has no name, and the kernel's own library no file.
    if (std::strchr(info->dlpi_name, '/') == nullptr) return 0;
    try {
      static_cast<std::vector<std::string>*>(list)->emplace_back(info->dlpi_name);
      return 0;
    } catch (const std::bad_alloc&) {
      return 1;  // The loader's lock is held here, and only a return gives it back.
    }
  };
  std::vector<std::string> files;
  if (::dl_iterate_phdr(add_file, &files) != 0) throw std::bad_alloc();
  return files;
}

}  // namespace stepdown::paths
