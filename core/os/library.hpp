// Shared libraries.
#pragma once

#include <stdexcept>
#include <vector>

#include "core/os/file.hpp"

namespace stepdown::core::os {

extern const std::string_view kLibrarySuffix;

// what() is the loader's own account.
struct LoadError : std::runtime_error {
  enum Culprit { kItself, kMissingDependency, kBrokenDependency, kOldDependency };

  LoadError(const std::string& words, Culprit who, std::string name = {})
      : std::runtime_error(words), culprit(who), dependency(std::move(name)) {}

  Culprit culprit;
  std::string dependency;
};

// Loads a library for good, local and bound at once, and returns a symbol of it, or null if it
// has none. Throws LoadError.
void* load_symbol(const Path& library, const char* symbol);

// The file names of the libraries that a library needs, read without loading it. Throws LoadError
// if it is no library for this machine, or is cut short, which would crash the loader.
std::vector<std::string> needed_libraries(const Path& library);

// Whether the loader takes this file for the library of that name.
bool is_named(const Path& file, const std::string& name);

// What to do about a dependency that is missing, or older than its user needs.
std::string remedy_for(const LoadError& error);

// The paths of the libraries in this process.
std::vector<std::string> loaded_libraries();

// What decides where the loader finds a library.
struct LoaderInputs {
  std::vector<std::string> variables;
  std::vector<Path> paths;
};
LoaderInputs loader_inputs();

// The folder of the library or program that this code was linked into.
Path own_folder();

}  // namespace stepdown::core::os
