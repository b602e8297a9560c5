// Shared libraries.
#pragma once

#include "core/os/file.hpp"

namespace stepdown::core::os {

extern const std::string_view kLibrarySuffix;

// Loads a library, local and bound at once, and returns a symbol of it, or null if it has none.
// Throws std::runtime_error with the loader's words.
void* load_symbol(const Path& library, const char* symbol);

// The folder of the library or program that this code was linked into.
Path own_folder();

}  // namespace stepdown::core::os
