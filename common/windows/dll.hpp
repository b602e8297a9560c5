// Loading DLLs, and finding out why one doesn't load.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "common/windows/win32.hpp"

namespace stepdown::win32 {

// A DLL's file, read without loading it.
struct Image {
  enum State { kWhole, kUnreadable, kNoLibrary, kForeign, kCutShort };
  struct Import {
    std::string library;
    std::vector<std::string> functions;
  };

  State state = kWhole;
  std::string problem{};  // Unless it is whole: a sentence without its stop.
  std::vector<Import> imports{};
  std::set<std::string> exports{};
};
Image read_image(const Path& file, bool with_tables = true);

// what() names the file that is really at fault.
struct DllError : std::runtime_error {
  enum Culprit { kItself, kMissingDependency, kBrokenDependency, kOldDependency };

  DllError(const std::string& words, Culprit who, std::string name = {})
      : std::runtime_error(words), culprit(who), dependency(std::move(name)) {}

  Culprit culprit;
  std::string dependency;
};

// By full path, and with no dialog. What it imports is looked for beside it, beside the program, in
// folders given to AddDllDirectory and in System32: never in the current folder or on PATH.
// Throws DllError.
HMODULE load_dll(const Path& file);

// Throws DllError for the first dependency, at any depth, that would keep this DLL from loading.
void check_dependencies(const Path& file);

// The four numbers of a file's version resource.
std::optional<std::array<int, 4>> file_version(const Path& file);

// What provides a DLL: Microsoft's redistributable for its parts, else the name itself.
std::string package_of(const std::string& name);
// What to do about the file of a `kOldDependency`.
std::string remedy_for_old(const std::string& dependency);

Path file_of(HMODULE module);
HMODULE module_containing(const void* address);
std::vector<std::string> loaded_dlls();

}  // namespace stepdown::win32
