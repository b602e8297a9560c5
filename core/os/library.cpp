#include "core/os/library.hpp"

#include <boost/dll/runtime_symbol_info.hpp>
#include <boost/dll/shared_library.hpp>

#include <algorithm>
#include <mutex>
#include <vector>

namespace stepdown::core::os {
namespace {

Path find_own_folder() noexcept {
  try {
    const Path location = boost::dll::this_line_location();
    // For a program, the loader knows only the name that it was started by.
    const bool is_library = utf8(location.filename()).find(kLibrarySuffix) != std::string::npos;
    return std::filesystem::canonical(is_library ? location : boost::dll::program_location())
        .parent_path();
  } catch (const std::exception&) {
    return {};
  }
}

// Found at load time: the path may be relative, and the host may change its directory later.
const Path own_folder_at_load = find_own_folder();

}  // namespace

const std::string_view kLibrarySuffix = ".so";

void* load_symbol(const Path& library, const char* symbol) {
  namespace mode = boost::dll::load_mode;
  boost::dll::shared_library loaded(library, mode::rtld_now | mode::rtld_local);
  void* address = loaded.has(symbol) ? &loaded.get<char>(symbol) : nullptr;

  // Never unloaded: threads that a library started outlive every session.
  static std::mutex mutex;
  static auto* const kept = new std::vector<boost::dll::shared_library>();
  const std::lock_guard lock(mutex);
  if (std::find(kept->begin(), kept->end(), loaded) == kept->end()) {
    kept->push_back(std::move(loaded));
  }
  return address;
}

Path own_folder() { return own_folder_at_load; }

}  // namespace stepdown::core::os
