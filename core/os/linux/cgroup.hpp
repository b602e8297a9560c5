// The limits that a container or a scheduler sets.
#pragma once

#include "core/os/file.hpp"

namespace stepdown::core::os {

struct CgroupLimits {
  std::optional<double> cpus{};
  std::optional<std::uint64_t> memory{};
};

// The tightest limits on the way from a process's cgroup (v1 or v2) up to the root. `membership`
// is the text of /proc/self/cgroup, and `mount` is /sys/fs/cgroup.
CgroupLimits cgroup_limits(const std::string& membership, const Path& mount);

}  // namespace stepdown::core::os
