// All that the GPU plugins ask of the operating system.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>

#include <stepdown/plugin/backend.hpp>

#include "common/paths.hpp"
#include "plugins/cuda/discovery/facts.hpp"

namespace stepdown::cuda::system {

using Path = std::filesystem::path;

using paths::path_from_utf8;
using paths::utf8;

extern const bool kIsWindows;

// what() is the loader's own account.
struct LoadError : std::runtime_error {
  LoadError(const std::string& words, std::string absent, std::string cure = {})
      : std::runtime_error(words), missing(std::move(absent)), remedy(std::move(cure)) {}

  std::string missing;  // A dependency that isn't there, if that is the trouble.
  std::string remedy;   // For a dependency that is too old, if that is.
};

// Loads by full path, for good. Throws LoadError.
void* load(const Path& library);
void* symbol(void* library, const char* name);
std::vector<std::string> loaded_libraries();

enum class FileState { kWhole, kForeign, kCutShort };
// From its header alone. The loader passes over a library of another architecture.
FileState state_of(const Path& library);

// What `work` returns in a process of its own, so that what it loads is gone afterwards and a
// crash is contained. Runs here if no process can be made. On Windows it always does, and what it
// loaded is unloaded.
struct Apart {
  std::optional<std::string> result;
  std::string ending;  // How it ended, if there is no result.
};
Apart run_apart(const std::function<std::string()>& work);

// File names. `part` is as in "cublasLt" or "cudnn_graph".
std::string library_name(const std::string& part, int major);
// With those that older releases had.
std::vector<std::string> library_names(const std::string& part, int major);
// What a loaded file would be asked for as: "libcuda.so.1" for libcuda.so.535.104.05.
std::string name_of(const Path& file);
bool same_name(const std::string& a, const std::string& b);
// "9.19.0", or "535.104.05" for a driver; empty if only loading it would tell.
std::string version_of(const Path& file);
extern const char* const kDriverName;
extern const char* const kManagementName;

std::optional<std::string> variable(const std::string& name);
Path own_file();
AddressSpace address_space();

inline void append(std::vector<Path>& to, const std::vector<Path>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

// Looks at the machine, and tells the probe of everything that it looked at.
class Observer {
 public:
  explicit Observer(const plugin::Probe& probe) : probe_(probe) {}

  [[nodiscard]] std::optional<std::string> variable(const std::string& name) const;
  [[nodiscard]] Machine machine() const;

  // Where the loader would look, in its order; then where a driver may be off its path.
  [[nodiscard]] std::vector<Path> driver_folders() const;
  // Where people install cuBLAS and cuDNN: what they chose comes before what is merely there.
  [[nodiscard]] std::vector<Path> library_folders() const;

 private:
  [[nodiscard]] bool exists(const Path& path) const;
  [[nodiscard]] std::string text(const Path& file) const;
  // The entries of a folder whose names start with `prefix`, highest first.
  [[nodiscard]] std::vector<Path> children(const Path& folder, const std::string& prefix) const;
  [[nodiscard]] std::vector<Path> listed_in(const std::string& name) const;
  [[nodiscard]] std::vector<Path> loader_cache_folders(const std::string& prefix) const;
  [[nodiscard]] std::vector<Path> python_folders() const;  // Those that hold pip's packages.

  const plugin::Probe& probe_;
};

}  // namespace stepdown::cuda::system
