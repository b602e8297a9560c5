#include "core/plan/arena_layout.hpp"

namespace stepdown::core {
namespace {

using plugin::Lifetime;

// The lifetimes that share one allocation, and their numbers.
struct SharedBlock {
  std::vector<Lifetime> lifetimes;
  std::vector<std::size_t> numbers;

  void add(const Lifetime& lifetime, std::size_t number) {
    lifetimes.push_back(lifetime);
    numbers.push_back(number);
  }

  [[nodiscard]] std::uint64_t bytes_with(const Lifetime& another) const {
    std::vector<Lifetime> all = lifetimes;
    all.push_back(another);
    return plugin::plan_memory(all).bytes;
  }
};

// First fit, from the largest down.
std::vector<SharedBlock> pack_into_blocks(const std::vector<Lifetime>& lifetimes,
                                          std::uint64_t max_allocation) {
  std::vector<std::size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t i) { return lifetimes[i].bytes; });
  std::vector<SharedBlock> blocks;
  for (const std::size_t next : order) {
    const auto has_room = [&](const SharedBlock& block) {
      return block.bytes_with(lifetimes[next]) <= max_allocation;
    };
    const auto found = std::ranges::find_if(blocks, has_room);
    SharedBlock& block = found != blocks.end() ? *found : blocks.emplace_back();
    block.add(lifetimes[next], next);
  }
  return blocks;
}

}  // namespace

ArenaLayout lay_out_arena(std::vector<Lifetime> lifetimes, const MemoryLimits& limits) {
  for (Lifetime& each : lifetimes) each.bytes = plugin::aligned_size(each.bytes, limits.alignment);
  ArenaLayout layout{.blocks = {}, .places = std::vector<ArenaLayout::Place>(lifetimes.size())};

  const plugin::MemoryPlan whole = plugin::plan_memory(lifetimes);
  if (whole.bytes <= limits.max_allocation) {
    layout.blocks.push_back(whole.bytes);
    for (std::size_t i = 0; i < lifetimes.size(); ++i) layout.places[i].offset = whole.offsets[i];
    return layout;
  }

  for (const SharedBlock& block : pack_into_blocks(lifetimes, limits.max_allocation)) {
    const plugin::MemoryPlan plan = plugin::plan_memory(block.lifetimes);
    for (std::size_t i = 0; i < block.numbers.size(); ++i)
      layout.places[block.numbers[i]] = {layout.blocks.size(), plan.offsets[i]};
    layout.blocks.push_back(plan.bytes);
  }
  return layout;
}

}  // namespace stepdown::core
