// Using OpenMP in a host that has its own settings, and that may fork.
#pragma once

#include <functional>

namespace stepdown::onednn {

// Calls `work` where parallel regions have this many threads, and leaves the host's settings as
// they were. Primitives keep the size that they were created with, so creating and running need the
// same.
void with_team(int threads, const std::function<void()>& work);

}  // namespace stepdown::onednn
