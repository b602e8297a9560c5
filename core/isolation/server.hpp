// The worker's end: it loads plugins, and does what its host asks of them.
#pragma once

#include "core/os/file.hpp"

namespace stepdown::core::isolation {

// Gives each channel that comes through the door a thread, and returns once the door is closed.
void serve(os::Native door);

}  // namespace stepdown::core::isolation
