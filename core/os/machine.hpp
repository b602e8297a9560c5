// What this process may use of the machine.
#pragma once

#include "core/os/file.hpp"

namespace stepdown::core::os {

// The CPUs that affinity and the cgroup quota allow; at least 1.
int usable_threads();

// Physical memory, or the cgroup's limit if that is less.
std::uint64_t usable_memory();

// Tells apart those who share a home folder: machines, users, and a sandbox from what is around it.
std::string machine_and_user();

// A file that differs between machines, and between boots.
Path boot_marker();

// "Linux 6.1.0 x86_64"
std::string system_name();

struct CgroupLimits {
  std::optional<double> cpus{};
  std::optional<std::uint64_t> memory{};
};

// The tightest limits on the way from a process's cgroup (v1 or v2) up to the root. `membership`
// is the text of /proc/self/cgroup, and `mount` is /sys/fs/cgroup.
CgroupLimits cgroup_limits(const std::string& membership, const Path& mount);

}  // namespace stepdown::core::os
