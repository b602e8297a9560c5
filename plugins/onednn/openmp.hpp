// Using OpenMP in a host that has its own settings, and that may fork.
#pragma once

#include <cstdint>
#include <functional>

namespace stepdown::onednn {

// Calls `work` with a team of this size for oneDNN, and leaves the host's settings as they were.
// Primitives keep the size that they were created with, so creating and running need the same.
void with_openmp_team(int threads, const std::function<void()>& work);

// Inside `with_openmp_team`: calls work(piece, thread) for each piece, on OpenMP's threads.
void openmp_for(std::int64_t pieces, const std::function<void(std::int64_t, int)>& work);

// For a thread that works for a call of `with_openmp_team` with one thread: its primitives are to
// start no team either.
void use_no_openmp_team();

}  // namespace stepdown::onednn
