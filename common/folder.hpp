// Listing a folder.
#pragma once

#include <system_error>
#include <vector>

#include "common/paths.hpp"

namespace stepdown::paths {

// The paths of a folder's entries, in no order. If `error` is set, some or all are left out.
//
// Use this, and not std::filesystem::directory_iterator: libstdc++'s allocates inside a noexcept
// function, and so ends a process that is out of memory.
std::vector<Path> list_folder(const Path& folder, std::error_code& error);

}  // namespace stepdown::paths
