// What a compiled plan would hold in each physical memory, before any of it is allocated.
#pragma once

#include "core/plan/plan.hpp"

namespace stepdown::core {

struct MemoryUse {
  std::uint64_t weights = 0;  // Shared by all its runs.
  std::uint64_t per_run = 0;
};

// By the hardware's memory domain. So a CPU backend in a worker process counts as the host.
std::map<std::string, MemoryUse> memory_use(const Plan& plan, const Graph& graph,
                                            const std::vector<Part>& parts,
                                            const Residency& residency);

}  // namespace stepdown::core
