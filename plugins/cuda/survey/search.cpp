#include "plugins/cuda/survey/search.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>

namespace stepdown::cuda {
namespace {

using system::library_name;
using system::Path;

struct Kind {
  const char* name;
  const char* part;
  int major;
};

// Old ones too, so that a reason can name them.
constexpr Kind kKinds[] = {{kCublas, "cublas", 13}, {kCublas, "cublas", 12},
                           {kCublas, "cublas", 11}, {kCublas, "cublas", 10},
                           {kCublas, "cublas", 9},  {kCublas, "cublas", 14},
                           {kCudnn, "cudnn", 9},    {kCudnn, "cudnn", 8},
                           {kCudnn, "cudnn", 7},    {kCudnn, "cudnn", 10}};

// What the graph API needs, each after those that it links. Without one, cuDNN loads, and then
// aborts or plans nothing.
constexpr const char* kCudnnParts[] = {"cudnn_graph", "cudnn_heuristic",
                                       "cudnn_engines_precompiled",
                                       "cudnn_engines_runtime_compiled"};

Path real_path(const Path& path) {
  std::error_code error;
  const Path real = std::filesystem::canonical(path, error);
  return error ? Path() : real;
}

// "9.19.0" for libcudnn.so.9.19.0.
std::string version_in_name(const Path& file) {
  const std::string name = file.filename();
  const std::size_t at = name.find(".so.");
  const std::string version = at == std::string::npos ? "" : name.substr(at + 4);
  return version.find('.') == std::string::npos ? "" : version;
}

}  // namespace

Search::Search(const plugin::Probe& probe)
    : probe_(probe),
      observer_(probe),
      driver_folders_(configured_then(observer_.driver_folders())) {}

std::vector<Path> Search::configured_then(const std::vector<Path>& others) const {
  const std::vector<std::string> configured = probe_.settings().library_folders;
  std::vector<Path> all(configured.begin(), configured.end());
  for (const Path& folder : others) {
    if (std::find(all.begin(), all.end(), folder) == all.end()) all.push_back(folder);
  }
  return all;
}

std::optional<Path> Search::hosts_copy(const std::string& name) const {
  probe_.consulted(STEPDOWN_SOURCE_LOADED, name, "");
  for (const Path path : probe_.loaded_libraries()) {
    const std::string own = path.filename();
    if (own == name || own.starts_with(name + ".")) return path;
  }
  return std::nullopt;
}

std::optional<Path> Search::file_in(const Path& folder, const std::string& name) const {
  const Path file = real_path(folder / name);
  std::error_code ignored;
  if (!is_regular_file(file, ignored)) return std::nullopt;
  const bool foreign = system::state_of(file) == system::FileState::kForeign;
  probe_.consulted(STEPDOWN_SOURCE_PATH, folder / name,
                   foreign ? "for another architecture" : "found");
  return foreign ? std::nullopt : std::optional(file);
}

std::optional<Path> Search::first_file(const std::string& name) const {
  for (const Path& folder : driver_folders_) {
    probe_.consulted(STEPDOWN_SOURCE_PATH, folder, "searched for the driver");
    if (file_in(folder, name)) return folder / name;
  }
  return std::nullopt;
}

DriverFacts Search::driver() const {
  // The loader knows it as libcuda.so.1 or by its full version.
  std::optional<Path> found = hosts_copy(Path(system::kDriverName).stem());
  if (!found) found = first_file(system::kDriverName);
  if (!found) return {};
  // A driver that was upgraded under the host has no file any more.
  const Path file = real_path(*found).empty() ? *found : real_path(*found);
  return {.path = file, .folder = found->parent_path(), .version = version_in_name(file)};
}

bool Search::has_management_library() const {
  return first_file(system::kManagementName).has_value();
}

Copy Search::describe(const char* name, int major, const Path& file, bool hosts) const {
  Copy copy{.name = name, .major = major, .hosts = hosts};
  std::sscanf(version_in_name(file).c_str(), "%4d.%4d.%4d", &copy.version[0], &copy.version[1],
              &copy.version[2]);
  std::vector<const char*> parts;
  if (copy.name == kCublas && major >= 12) parts = {"cublasLt"};
  if (copy.name == kCudnn && major == 9)
    parts.assign(std::begin(kCudnnParts), std::end(kCudnnParts));

  std::vector<std::string> absent;
  probe_.consulted(STEPDOWN_SOURCE_PATH, file.parent_path(), "");
  for (const char* part : parts) {
    // The library would bind to a part that the host has, whichever one we load.
    std::optional<Path> found = hosts_copy(library_name(part, major));
    found = found ? real_path(*found) : file_in(file.parent_path(), library_name(part, major));
    found ? copy.files.push_back(*found) : absent.push_back(library_name(part, major));
  }
  copy.files.push_back(file);
  if (!absent.empty()) {
    copy.defect = {.code = "library.incomplete",
                   .message = fmt::format("A part of {} is missing.", name),
                   .found = fmt::format("{} without {}", file.string(), fmt::join(absent, ", ")),
                   .required = fmt::format("all of {}'s files in one folder", name),
                   .remedy = fmt::format("Reinstall {} whole in {}.", name, copy.folder())};
  }
  return copy;
}

void Search::find_libraries(Software& software) const {
  std::vector<Kind> kinds;
  for (const Kind& kind : kKinds) {
    if (kind.name == kCudnn && !software.needs_cudnn) continue;
    const std::optional<Path> hosts = hosts_copy(library_name(kind.part, kind.major));
    if (!hosts) kinds.push_back(kind);
    if (hosts) software.copies.push_back(describe(kind.name, kind.major, real_path(*hosts), true));
  }
  std::vector<Path> seen;
  for (const Path& folder : configured_then(observer_.library_folders())) {
    const Path real = real_path(folder);
    probe_.consulted(STEPDOWN_SOURCE_PATH, folder,
                     real.empty() ? "absent" : "searched for libraries");
    if (real.empty() || std::count(seen.begin(), seen.end(), real) > 0) continue;
    seen.push_back(real);
    software.searched.push_back(folder);
    for (const Kind& kind : kinds) {
      const std::optional<Path> file = file_in(folder, library_name(kind.part, kind.major));
      if (!file || std::count(seen.begin(), seen.end(), *file) > 0) continue;
      seen.push_back(*file);
      software.copies.push_back(describe(kind.name, kind.major, *file, false));
    }
  }
}

}  // namespace stepdown::cuda
