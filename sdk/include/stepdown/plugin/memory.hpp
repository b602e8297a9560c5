// Planning scratch memory, and sharing weights between programs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <new>
#include <numeric>
#include <vector>

#include <stepdown/plugin.h>

namespace stepdown::plugin {

constexpr std::uint64_t aligned_size(std::uint64_t bytes) {
  return (bytes + STEPDOWN_ALIGNMENT - 1) / STEPDOWN_ALIGNMENT * STEPDOWN_ALIGNMENT;
}

struct FreeHostBytes {
  void operator()(std::byte* bytes) const noexcept {
    ::operator delete (bytes, std::align_val_t{STEPDOWN_ALIGNMENT});
  }
};
using HostBytes = std::unique_ptr<std::byte, FreeHostBytes>;

// Aligned and uninitialised.
inline HostBytes allocate_host(std::uint64_t bytes) {
  return HostBytes(static_cast<std::byte*>(
      ::operator new (static_cast<std::size_t>(bytes), std::align_val_t{STEPDOWN_ALIGNMENT})));
}

// Memory that is needed from step `first` to step `last`, both included.
struct Lifetime {
  std::uint64_t bytes = 0;
  std::size_t first = 0;
  std::size_t last = 0;
};

struct MemoryPlan {
  std::vector<std::uint64_t> offsets;  // One per lifetime, aligned.
  std::uint64_t bytes = 0;
};

// Lays lifetimes out in one block. Those that are never needed at the same step may share bytes.
inline MemoryPlan plan_memory(const std::vector<Lifetime>& lifetimes) {
  std::vector<std::size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    const Lifetime& one = lifetimes[a];
    const Lifetime& other = lifetimes[b];
    if (one.first != other.first) return one.first < other.first;
    return one.bytes != other.bytes ? one.bytes > other.bytes : a < b;
  });

  MemoryPlan plan{std::vector<std::uint64_t>(lifetimes.size(), 0)};
  std::map<std::uint64_t, std::size_t> live;  // By offset.
  for (const std::size_t next : order) {
    const std::uint64_t bytes = aligned_size(lifetimes[next].bytes);
    if (bytes == 0) continue;
    std::erase_if(live, [&](const auto& entry) {
      return lifetimes[entry.second].last < lifetimes[next].first;
    });
    // Take the tightest gap, or else the end.
    std::uint64_t cursor = 0;
    std::uint64_t best_gap = UINT64_MAX;
    std::uint64_t best_offset = 0;
    for (const auto& [offset, index] : live) {
      if (offset - cursor >= bytes && offset - cursor < best_gap) {
        best_gap = offset - cursor;
        best_offset = cursor;
      }
      cursor = offset + aligned_size(lifetimes[index].bytes);
    }
    const std::uint64_t offset = best_gap == UINT64_MAX ? cursor : best_offset;
    if (offset > UINT64_MAX / 2 - bytes) throw std::bad_alloc();
    plan.offsets[next] = offset;
    plan.bytes = std::max(plan.bytes, offset + bytes);
    live.emplace(offset, next);
  }
  return plan;
}

// Hands every program of a device the same Weight for the same key, for as long as one of them
// holds it. Call it from `compile` and `prepare` only, which the core never overlaps.
template <class Key, class Weight>
class WeightCache {
 public:
  // A default-constructed Weight, if no program holds one for this key.
  std::shared_ptr<Weight> get(const Key& key) {
    if (entries_.size() >= sweep_at_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = 2 * entries_.size() + 64;
    }
    std::weak_ptr<Weight>& entry = entries_[key];
    std::shared_ptr<Weight> weight = entry.lock();
    if (!weight) entry = weight = std::make_shared<Weight>();
    return weight;
  }

 private:
  std::map<Key, std::weak_ptr<Weight>> entries_;
  std::size_t sweep_at_ = 64;
};

}  // namespace stepdown::plugin
