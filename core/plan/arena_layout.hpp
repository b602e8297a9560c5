// Where the tensors of one memory domain lie, within what its devices can allocate.
#pragma once

#include <stepdown/plugin/memory.hpp>

namespace stepdown::core {

struct MemoryLimits {
  std::uint64_t alignment = STEPDOWN_ALIGNMENT;
  std::uint64_t max_allocation = UINT64_MAX;
};

struct ArenaLayout {
  struct Place {
    std::size_t block = 0;
    std::uint64_t offset = 0;
  };

  std::vector<std::uint64_t> blocks;  // The size of each allocation. There is one at least.
  std::vector<Place> places;          // One for each lifetime.
};

// All go in one block if that can be allocated. A lifetime that is too large by itself gets a block
// that is too large as well.
ArenaLayout lay_out_arena(std::vector<plugin::Lifetime> lifetimes, const MemoryLimits& limits);

}  // namespace stepdown::core
