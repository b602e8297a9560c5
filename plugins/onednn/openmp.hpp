// Using OpenMP in a host that has its own settings, and that may fork.
#pragma once

#include <functional>

#include "plugins/cpu/threads/parallel.hpp"

namespace stepdown::onednn {

// Calls `work` with these threads for oneDNN and for `parallel_for`, and leaves the host's settings
// as they were. Primitives keep the size that they were created with, so creating and running need
// the same.
void with_openmp_team(Threads threads, const std::function<void()>& work);

// Inside `with_openmp_team`: calls work(piece, thread) for each piece, on OpenMP's threads.
void openmp_for(std::int64_t pieces, const std::function<void(std::int64_t, int)>& work);

// For a thread of our own: the primitives that it runs are to use no others.
void work_alone();

}  // namespace stepdown::onednn
