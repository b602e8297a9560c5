// The threads that RunAsync's calls run on.
#pragma once

#include <functional>

namespace stepdown::ort {

// Returns at once. Tasks start in the order given, at most one for each core at a time, and must
// not throw. A thread ends when no task waits.
void run_in_background(std::function<void()> task);

}  // namespace stepdown::ort
