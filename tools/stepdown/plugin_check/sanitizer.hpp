// Checking a plugin that is built with AddressSanitizer.
#pragma once

#include "core/os/file.hpp"

namespace stepdown::tools::check {

// The sanitizer's library must be the first in a process. If the plugin needs it and it isn't
// loaded, this starts the program again with it, and doesn't return.
void restart_with_sanitizer_of(const core::os::Path& plugin);

}  // namespace stepdown::tools::check
