#include "core/os/linux/cgroup.hpp"

#include <algorithm>
#include <sstream>
#include <vector>

#include "common/text_reader.hpp"

namespace stepdown::core::os {
namespace {

// The numbers that a file starts with. "max" and -1, which mean no limit, end the list.
std::vector<double> numbers_in(const Path& file) {
  std::istringstream text = text_reader(read_text(file).value_or(""));
  std::vector<double> numbers;
  for (double number = 0; text >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

template <class T>
void tighten(std::optional<T>& limit, double value) {
  limit = std::min(limit.value_or(static_cast<T>(value)), static_cast<T>(value));
}

void read_limits(const Path& group, CgroupLimits& limits) {
  std::vector<double> quota = numbers_in(group / "cpu.max");
  if (quota.empty()) {
    quota = numbers_in(group / "cpu.cfs_quota_us");
    for (const double period : numbers_in(group / "cpu.cfs_period_us")) quota.push_back(period);
  }
  if (quota.size() == 2) tighten(limits.cpus, quota[0] / quota[1]);
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    for (const double bytes : numbers_in(group / name)) {
      tighten(limits.memory, std::min(bytes, 1e18));
    }
  }
}

}  // namespace

CgroupLimits cgroup_limits(const std::string& membership, const Path& mount) {
  CgroupLimits limits;
  std::istringstream lines = text_reader(membership);
  for (std::string line; std::getline(lines, line);) {  // "id:controllers:/path"
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && controllers.find("cpu") == std::string::npos &&
        controllers.find("memory") == std::string::npos) {
      continue;
    }
    // A container sees its own group as the mount's root, and the rest of the path is absent.
    Path group = controllers.empty() ? mount : mount / controllers;
    read_limits(group, limits);
    for (const Path& part : Path(line.substr(second + 1)).relative_path()) {
      group /= part;
      read_limits(group, limits);
    }
  }
  return limits;
}

}  // namespace stepdown::core::os
