#include "common/windows/dll.hpp"

#include <psapi.h>

namespace stepdown::win32 {
namespace {

bool starts_with(const std::string& name, std::wstring_view start) {
  return same_name(wide(name).substr(0, start.size()), start);
}

// Errors 126, 127 and 193 don't say which of a DLL's dependencies they are about. This follows the
// import tables as the loader does, and throws for the first that is at fault.
class Inquiry {
 public:
  explicit Inquiry(const Path& file)
      : folders_{file.parent_path(), file_of(nullptr).parent_path(), system_folder()} {}

  void follow(const Path& file, const Image& image) {
    if (!seen_.insert(file).second) return;
    const std::string user = utf8(file.filename().native());
    for (const Image::Import& wanted : image.imports) {
      const std::string& name = wanted.library;
      // These have no files; the loader maps them to parts of Windows.
      const bool is_alias = starts_with(name, L"api-ms-") || starts_with(name, L"ext-ms-");
      HMODULE loaded =
          is_alias ? ::LoadLibraryExW(wide(name).c_str(), nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32)
                   : ::GetModuleHandleW(wide(name).c_str());
      const Path found = loaded != nullptr ? file_of(loaded) : find(name);
      if (found.empty()) {
        throw DllError(user + " needs " + name +
                           ", which is neither beside it, nor beside the "
                           "program, nor in System32",
                       DllError::kMissingDependency, name);
      }
      const std::string path = utf8(found.native());
      const Image theirs = loaded != nullptr ? Image() : read_image(found);
      if (theirs.state != Image::kWhole)
        throw DllError(user + " needs " + name + ", and " + theirs.problem,
                       DllError::kBrokenDependency, path);
      for (const std::string& function : wanted.functions) {
        if (loaded != nullptr ? ::GetProcAddress(loaded, function.c_str()) == nullptr
                              : !theirs.exports.contains(function)) {
          throw DllError(user + " needs " + function + ", which " + path + " lacks",
                         DllError::kOldDependency, path);
        }
      }
      follow(found, theirs);
    }
  }

 private:
  [[nodiscard]] Path find(const std::string& name) const {
    for (const Path& folder : folders_) {
      if (std::error_code ignored; exists(folder / wide(name), ignored)) return folder / wide(name);
    }
    return {};
  }

  std::vector<Path> folders_;
  std::set<Path> seen_;
};

class NoDialogs {
 public:
  NoDialogs() { ::SetThreadErrorMode(SEM_FAILCRITICALERRORS | SEM_NOOPENFILEERRORBOX, &before_); }
  NoDialogs(const NoDialogs&) = delete;
  NoDialogs& operator=(const NoDialogs&) = delete;
  ~NoDialogs() { ::SetThreadErrorMode(before_, nullptr); }

 private:
  DWORD before_ = 0;
};

}  // namespace

void check_dependencies(const Path& file) { Inquiry(file).follow(file, read_image(file)); }

HMODULE load_dll(const Path& given) {
  const NoDialogs quiet;
  std::error_code ignored;
  const Path file = absolute(given, ignored).lexically_normal().make_preferred();
  if (const Image head = read_image(file, false); head.state != Image::kWhole)
    throw DllError(head.problem, DllError::kItself);
  if (HMODULE module =
          ::LoadLibraryExW(file.c_str(), nullptr,
                           LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)) {
    return module;
  }
  const std::error_code error = error_code();
  if (error.value() != ERROR_DLL_INIT_FAILED) check_dependencies(file);
  throw DllError(utf8(file.native()) + ": " + error.message(), DllError::kItself);
}

std::string package_of(const std::string& name) {
  for (const wchar_t* part : {L"msvcp14", L"vcruntime14", L"vcomp14", L"concrt14"}) {
    if (starts_with(utf8(Path(wide(name)).filename().native()), part))
      return "Microsoft's current Visual C++ Redistributable for x64";
  }
  return name;
}

Path file_of(HMODULE module) {
  return filled_by(
      [&](wchar_t* text, DWORD size) { return ::GetModuleFileNameW(module, text, size); });
}

HMODULE module_containing(const void* address) {
  HMODULE module = nullptr;
  ::GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      static_cast<const wchar_t*>(address), &module);
  return module;
}

std::vector<std::string> loaded_dlls() {
  std::vector<HMODULE> modules(4096);
  DWORD bytes = 0;
  ::K32EnumProcessModules(::GetCurrentProcess(), modules.data(),
                          static_cast<DWORD>(modules.size() * sizeof(HMODULE)), &bytes);
  modules.resize(std::min(modules.size(), bytes / sizeof(HMODULE)));
  std::vector<std::string> paths;
  for (HMODULE module : modules) {
    if (module == ::GetModuleHandleW(nullptr)) continue;
    if (const Path file = file_of(module); !file.empty()) paths.push_back(utf8(file.native()));
  }
  return paths;
}

}  // namespace stepdown::win32
