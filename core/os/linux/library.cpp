#include "core/os/library.hpp"

#include <boost/dll/runtime_symbol_info.hpp>
#include <boost/dll/shared_library.hpp>
#include <dlfcn.h>

#include <algorithm>
#include <mutex>
#include <sstream>

#include "common/linux/loaded_files.hpp"
#include "common/linux_cpus.hpp"
#include "common/text_reader.hpp"
#include "core/os/environment.hpp"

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

// With OMP_PROC_BIND, libgomp pins the thread that loads it, and so all that this one starts later.
class KeptAffinity {
 public:
  KeptAffinity() = default;
  KeptAffinity(const KeptAffinity&) = delete;
  KeptAffinity& operator=(const KeptAffinity&) = delete;
  ~KeptAffinity() {
    if (cpus::CpuSet::of(0) != before_) before_.apply_to_this_thread();
  }

 private:
  cpus::CpuSet before_ = cpus::CpuSet::of(0);
};

// The loader's messages are "FILE: what went wrong". Boost rewords or loses them, so it is asked
// again. Nothing if the library loads this time.
std::optional<LoadError> explain(const Path& library) {
  const char* said =
      ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr ? ::dlerror() : nullptr;
  if (said == nullptr) return std::nullopt;
  const std::string words = said;
  const std::string file = words.substr(0, words.find(": "));
  // "version `GLIBCXX_3.4.32' not found"
  if (words.find("version `") != std::string::npos)
    return LoadError{words, LoadError::kOldDependency, file};
  if (file == library) return LoadError{words, LoadError::kItself};
  const bool was_found = file.find('/') != std::string::npos;
  return LoadError{words, was_found ? LoadError::kBrokenDependency : LoadError::kMissingDependency,
                   file};
}

}  // namespace

const std::string_view kLibrarySuffix = ".so";

void* load_symbol(const Path& library, const char* symbol) {
  namespace mode = boost::dll::load_mode;
  needed_libraries(library);
  const KeptAffinity affinity;
  boost::dll::shared_library loaded;
  const auto try_loading = [&] {
    std::error_code failure;
    loaded.load(library, mode::rtld_now | mode::rtld_local, failure);
    return !failure;
  };
  if (!try_loading()) {
    if (const std::optional<LoadError> error = explain(library)) throw LoadError(*error);
    // `explain` loaded it, so the first attempt met a passing shortage. A library that is already
    // loaded can fail again only for lack of memory.
    if (!try_loading()) throw std::bad_alloc();
  }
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

bool is_named(const Path& file, const std::string& name) { return file.filename() == name; }

std::string remedy_for(const LoadError& error) {
  if (error.culprit == LoadError::kMissingDependency)
    return "Install " + error.dependency + ", or add its folder to the loader's path.";
  return "Start the program with a newer copy of that library first on the loader's path, or use "
         "builds that were made for this system.";
}

std::vector<std::string> loaded_libraries() { return paths::loaded_files(); }

LoaderInputs loader_inputs() {
  LoaderInputs inputs{{"LD_LIBRARY_PATH", "LD_PRELOAD"}, {"/etc/ld.so.cache"}};
  std::istringstream folders = text_reader(variable("LD_LIBRARY_PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, kPathSeparator);) {
    if (!folder.empty()) inputs.paths.emplace_back(folder);
  }
  return inputs;
}

Path own_folder() { return own_folder_at_load; }

}  // namespace stepdown::core::os
