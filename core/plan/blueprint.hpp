// A graph that has been placed and cut into parts, and making a plan of it for one set of sizes.
#pragma once

#include "core/plan/memory_use.hpp"
#include "core/plan/plan.hpp"

namespace stepdown::core {

// Nothing in it depends on the values of the graph's symbols.
struct Blueprint {
  Blueprint(Graph placed, Placement assignments, Residency residents, const PartLimits& limits,
            Turn& turn);

  Graph graph;
  Placement placement;
  Residency residency;
  std::vector<Part> parts;
  std::vector<PartKey> keys;  // By part.
  PlainWeights weights;
  // The memory that this process may use, by the domain of each device that has its own.
  std::map<std::string, std::uint64_t> capacities;
  std::optional<std::uint64_t> memory_limit;
};

// Their device failed to compile or prepare these parts, or has no room for them.
struct PartsRefused {
  std::vector<std::size_t> parts;
  Failure failure;
  bool smaller_parts_may_do = false;
};

// Compiles the parts that no plan has yet, lays out memory, checks that it fits, and only then
// has the weights read. It fills the plan's programs, outputs, schedule and share of memory.
//
// Throws PartsRefused; an Error if the host has no room; or Interrupted.
Plan assemble(const Blueprint& blueprint, const SymbolValues& values, ProgramCache& programs,
              Turn& turn);

}  // namespace stepdown::core
