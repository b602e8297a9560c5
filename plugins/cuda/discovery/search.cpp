#include "plugins/cuda/discovery/search.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>

namespace stepdown::cuda {
namespace {

using system::library_name;
using system::Path;
using system::path_from_utf8;
using system::utf8;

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

}  // namespace

Search::Search(const plugin::Probe& probe)
    : probe_(probe),
      observer_(probe),
      driver_folders_(configured_then(observer_.driver_folders())) {}

std::vector<Path> Search::configured_then(const std::vector<Path>& others) const {
  std::vector<Path> all;
  for (const std::string& folder : probe_.settings().library_folders)
    all.push_back(path_from_utf8(folder));
  for (const Path& folder : others) {
    if (std::find(all.begin(), all.end(), folder) == all.end()) all.push_back(folder);
  }
  return all;
}

std::optional<Path> Search::hosts_copy(const std::string& name) const {
  // The driver's file has its own version where its name has 1.
  const bool is_driver = name == system::kDriverName;
  probe_.consulted(STEPDOWN_SOURCE_LOADED, is_driver ? utf8(path_from_utf8(name).stem()) : name,
                   "");
  for (const std::string& path : probe_.loaded_libraries()) {
    if (system::same_name(system::name_of(path_from_utf8(path)), name)) return path_from_utf8(path);
  }
  return std::nullopt;
}

std::optional<Path> Search::file_in(const Path& folder, const std::string& name) const {
  const Path candidate = paths::child_of(folder, name);
  const Path file = real_path(candidate);
  std::error_code ignored;
  if (!is_regular_file(file, ignored)) return std::nullopt;
  const bool foreign = system::state_of(file) == system::FileState::kForeign;
  probe_.consulted(STEPDOWN_SOURCE_PATH, utf8(candidate),
                   foreign ? "for another architecture" : "found");
  return foreign ? std::nullopt : std::optional(file);
}

std::optional<Path> Search::first_file(const std::string& name) const {
  for (const Path& folder : driver_folders_) {
    probe_.consulted(STEPDOWN_SOURCE_PATH, utf8(folder), "searched for the driver");
    if (file_in(folder, name)) return paths::child_of(folder, name);
  }
  return std::nullopt;
}

DriverFacts Search::driver() const {
  std::optional<Path> found = hosts_copy(system::kDriverName);
  if (!found) found = first_file(system::kDriverName);
  if (!found) return {};
  // A driver that was upgraded under the host has no file any more.
  const Path file = real_path(*found).empty() ? *found : real_path(*found);
  return {.path = utf8(file),
          .folder = utf8(found->parent_path()),
          .version = system::version_of(file)};
}

bool Search::has_management_library() const {
  return first_file(system::kManagementName).has_value();
}

Copy Search::describe(const char* name, int major, const Path& file, bool hosts) const {
  Copy copy{.name = name, .major = major, .hosts = hosts};
  std::sscanf(system::version_of(file).c_str(), "%4d.%4d.%4d", &copy.version[0], &copy.version[1],
              &copy.version[2]);
  std::vector<const char*> parts;
  if (copy.name == kCublas && major >= 12) parts = {"cublasLt"};
  if (copy.name == kCudnn && major == 9)
    parts.assign(std::begin(kCudnnParts), std::end(kCudnnParts));

  std::vector<std::string> absent;
  probe_.consulted(STEPDOWN_SOURCE_PATH, utf8(file.parent_path()), "");
  for (const char* part : parts) {
    // The library would bind to a part that the host has, whichever one we load.
    std::optional<Path> found = hosts_copy(library_name(part, major));
    found = found ? real_path(*found) : file_in(file.parent_path(), library_name(part, major));
    found ? copy.files.push_back(utf8(*found)) : absent.push_back(library_name(part, major));
  }
  copy.files.push_back(utf8(file));
  if (!absent.empty()) {
    copy.defect = {.code = "library.incomplete",
                   .message = fmt::format("A part of {} is missing.", name),
                   .found = fmt::format("{} without {}", utf8(file), fmt::join(absent, ", ")),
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
    probe_.consulted(STEPDOWN_SOURCE_PATH, utf8(folder),
                     real.empty() ? "absent" : "searched for libraries");
    if (real.empty() || std::count(seen.begin(), seen.end(), real) > 0) continue;
    seen.push_back(real);
    software.searched.push_back(utf8(folder));
    for (const Kind& kind : kinds) {
      for (const std::string& name : system::library_names(kind.part, kind.major)) {
        const std::optional<Path> file = file_in(folder, name);
        if (!file || std::count(seen.begin(), seen.end(), *file) > 0) continue;
        seen.push_back(*file);
        software.copies.push_back(describe(kind.name, kind.major, *file, false));
      }
    }
  }
}

}  // namespace stepdown::cuda
