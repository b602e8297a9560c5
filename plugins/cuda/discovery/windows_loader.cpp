// system.hpp on Windows: libraries.

#include <fmt/format.h>

#include "common/windows/dll.hpp"
#include "plugins/cuda/discovery/system.hpp"

namespace stepdown::cuda::system {
namespace {

// While `run_apart` lasts on this thread, what it has loaded.
thread_local std::vector<HMODULE>* borrowed = nullptr;

}  // namespace

const bool kIsWindows = true;
const char* const kDriverName = "nvcuda.dll";
const char* const kManagementName = "nvml.dll";

std::string library_name(const std::string& part, int major) {
  return fmt::format("{}64_{}.dll", part, major);
}

// Up to CUDA 10.0, cuBLAS had the minor version in its name too.
std::vector<std::string> library_names(const std::string& part, int major) {
  std::vector<std::string> names{library_name(part, major)};
  for (int minor = 0; part == "cublas" && major <= 10 && minor <= 2; ++minor)
    names.push_back(library_name(part, 10 * major + minor));
  return names;
}

std::string name_of(const Path& file) { return utf8(file.filename()); }

bool same_name(const std::string& a, const std::string& b) {
  return win32::same_name(win32::wide(a), win32::wide(b));
}

// Only the driver's resource tells: its last five digits are the release, so 31.0.15.3623 is
// 536.23.
std::string version_of(const Path& file) {
  if (!same_name(name_of(file), kDriverName)) return {};
  const auto version = win32::file_version(file);
  if (!version) return {};
  const int release = (*version)[2] % 10 * 10000 + (*version)[3];
  return fmt::format("{}.{:02}", release / 100, release % 100);
}

void* load(const Path& library) {
  try {
    HMODULE module = win32::load_dll(library);
    if (borrowed != nullptr) borrowed->push_back(module);
    return module;
  } catch (const win32::DllError& error) {
    const bool missing = error.culprit == win32::DllError::kMissingDependency;
    const bool old = error.culprit == win32::DllError::kOldDependency;
    throw LoadError(error.what(), missing ? win32::package_of(error.dependency) : "",
                    old ? win32::remedy_for_old(error.dependency) : "");
  }
}

void* symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(::GetProcAddress(static_cast<HMODULE>(library), name));
}

std::vector<std::string> loaded_libraries() { return win32::loaded_dlls(); }

FileState state_of(const Path& library) {
  const win32::Image::State state = win32::read_image(library, false).state;
  if (state == win32::Image::kForeign) return FileState::kForeign;
  return state == win32::Image::kCutShort ? FileState::kCutShort : FileState::kWhole;
}

Apart run_apart(const std::function<std::string()>& work) {
  std::vector<HMODULE> modules;
  const std::shared_ptr<void> afterwards(borrowed = &modules, [&](void* /*list*/) {
    borrowed = nullptr;
    for (; !modules.empty(); modules.pop_back()) ::FreeLibrary(modules.back());
  });
  return {work(), ""};
}

}  // namespace stepdown::cuda::system
