// The worker's end: it loads plugins, and does what its host asks of them.
#pragma once

#include <cstdint>

namespace stepdown::core::isolation {

// Gives each channel that comes through the door a thread, and returns once the door is closed.
void serve(std::intptr_t door);

}  // namespace stepdown::core::isolation
