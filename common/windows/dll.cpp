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
      if (same_name(wide(name), L"msvcp140.dll")) cpp_runtime_ = found;
      follow(found, theirs);
    }
  }

  // The copy of msvcp140.dll that the loader would bind, if one of the DLLs imports it.
  [[nodiscard]] const Path& cpp_runtime() const { return cpp_runtime_; }

 private:
  [[nodiscard]] Path find(const std::string& name) const {
    for (const Path& folder : folders_) {
      if (std::error_code ignored; exists(folder / wide(name), ignored)) return folder / wide(name);
    }
    return {};
  }

  std::vector<Path> folders_;
  std::set<Path> seen_;
  Path cpp_runtime_;
};

// Code from Visual Studio 2022 17.10 or later crashes in its first std::mutex with an older
// runtime. A process has only one, and programs often bring their own.
void check_cpp_runtime(const Path& user, const Path& runtime) {
  constexpr std::array kOldestSafe{14, 40, 0, 0};
  const auto version = file_version(runtime);
  if (!version || *version >= kOldestSafe) return;
  const std::string path = utf8(runtime.native());
  const std::string number = std::to_string((*version)[0]) + "." + std::to_string((*version)[1]);
  throw DllError(utf8(user.filename().native()) + " failed to start (error 1114), likely because " +
                     path + " is version " + number + ", older than 14.40",
                 DllError::kOldDependency, path);
}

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
  Inquiry inquiry(file);
  inquiry.follow(file, read_image(file));
  if (error.value() == ERROR_DLL_INIT_FAILED) check_cpp_runtime(file, inquiry.cpp_runtime());
  throw DllError(utf8(file.native()) + ": " + error.message(), DllError::kItself);
}

std::optional<std::array<int, 4>> file_version(const Path& file) {
  std::vector<std::byte> block(::GetFileVersionInfoSizeW(file.c_str(), nullptr));
  void* fixed = nullptr;
  UINT size = 0;
  if (block.empty() ||
      ::GetFileVersionInfoW(file.c_str(), 0, static_cast<DWORD>(block.size()), block.data()) == 0 ||
      ::VerQueryValueW(block.data(), L"\\", &fixed, &size) == 0 ||
      size < sizeof(VS_FIXEDFILEINFO)) {
    return std::nullopt;
  }
  const auto& info = *static_cast<const VS_FIXEDFILEINFO*>(fixed);
  return std::array<int, 4>{HIWORD(info.dwFileVersionMS), LOWORD(info.dwFileVersionMS),
                            HIWORD(info.dwFileVersionLS), LOWORD(info.dwFileVersionLS)};
}

std::string remedy_for_old(const std::string& dependency) {
  const std::string package = package_of(dependency);
  if (package == dependency) return "Replace " + dependency + " with a newer version.";
  // The redistributable goes to System32, and a copy that a program brings comes before that.
  std::error_code ignored;
  if (equivalent(Path(wide(dependency)).parent_path(), system_folder(), ignored))
    return "Install " + package + ".";
  return "Replace " + dependency + " with the one from " + package + ".";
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
