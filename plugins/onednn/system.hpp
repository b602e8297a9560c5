// What the plugin asks of the operating system and of OpenMP.
#pragma once

#include <string>

namespace stepdown::onednn {

std::string cpu_name();

// The shared library that an address lies in.
std::string file_containing(const void* address);

// A forked child inherits OpenMP's record of its threads but not the threads, and would wait for
// them for ever. After this call, a thread's team is let go before that thread forks.
void make_fork_safe();

// Sets the calling thread's OpenMP team size, and puts the host's settings back afterwards.
// Primitives keep the size that they were created with, so creating and running need the same.
class Team {
 public:
  explicit Team(int threads);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

 private:
  int threads_before_;
  int dynamic_before_;
};

}  // namespace stepdown::onednn
