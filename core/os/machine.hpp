// What this process may use of the machine.
#pragma once

#include "core/os/file.hpp"

namespace stepdown::core::os {

// The CPUs that the affinity of this process allows, or that of one of its nearest ancestors.
int allowed_cpus(int ancestors = 0);

// The cgroup's quota, in CPUs.
std::optional<double> cpu_quota();

// The program that this process runs.
Path own_program();

// Physical memory, or the limit of the cgroup or of the address space if that is less.
std::uint64_t usable_memory();

// What this process is nearly out of, such as "file descriptors"; nothing if it could get a modest
// amount of everything. It finds out by taking that for a moment, so ask only after a failure.
std::optional<std::string> scarce_resource();

// What this process has taken from the heap and not given back, and the files that it has open.
std::uint64_t heap_in_use();
std::size_t open_files();
// All the memory that it has mapped, the heap included.
std::uint64_t mapped_memory();

// Asks for large pages for a fresh block, which are quicker to get and to walk through.
void prefer_large_pages(std::byte* start, std::uint64_t bytes);

// False under a policy that keeps this process from making memory executable.
bool may_generate_code();

// Tells apart those who share a home folder: machines, users, a sandbox from what is around it, and
// processes with different limits on their memory.
std::string machine_and_user();

// A file that differs between machines, and between boots.
Path boot_marker();

// "Linux 6.1.0 x86_64"
std::string system_name();

}  // namespace stepdown::core::os
