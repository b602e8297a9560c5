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
#include <set>
#include <vector>

#include <stepdown/plugin.h>

namespace stepdown::plugin {

// Rounded up to STEPDOWN_ALIGNMENT.
constexpr std::uint64_t aligned_size(std::uint64_t bytes) {
  return (bytes + STEPDOWN_ALIGNMENT - 1) / STEPDOWN_ALIGNMENT * STEPDOWN_ALIGNMENT;
}

namespace detail {

struct FreeHostBytes {
  void operator()(std::byte* bytes) const noexcept {
    ::operator delete (bytes, std::align_val_t{STEPDOWN_ALIGNMENT});
  }
};

}  // namespace detail

using HostBytes = std::unique_ptr<std::byte, detail::FreeHostBytes>;

// Aligned and uninitialised. Throws std::bad_alloc.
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

// Where each lies in a block of `bytes`.
struct MemoryPlan {
  std::vector<std::uint64_t> offsets;  // One per lifetime, aligned.
  std::uint64_t bytes = 0;
};

namespace detail {

// The free parts of a block, of which the last has no end.
class Gaps {
 public:
  Gaps() { add(0, UINT64_MAX / 2); }

  // From the tightest gap.
  std::uint64_t take(std::uint64_t bytes) {
    const auto found = by_size_.lower_bound({bytes, 0});
    if (found == by_size_.end()) throw std::bad_alloc();
    const std::uint64_t offset = found->second;
    if (const std::uint64_t size = remove(offset); size > bytes) add(offset + bytes, size - bytes);
    return offset;
  }

  void give(std::uint64_t offset, std::uint64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    auto before = by_offset_.lower_bound(offset);
    if (before != by_offset_.begin() && (--before, before->first + before->second == offset)) {
      offset = before->first;
      bytes += remove(offset);
    }
    add(offset, bytes);
  }

 private:
  void add(std::uint64_t offset, std::uint64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  std::uint64_t remove(std::uint64_t offset) {
    const std::uint64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<std::uint64_t, std::uint64_t> by_offset_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> by_size_;
};

}  // namespace detail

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
  detail::Gaps gaps;
  std::multimap<std::size_t, std::size_t> live;  // By last step.
  for (const std::size_t next : order) {
    const std::uint64_t bytes = aligned_size(lifetimes[next].bytes);
    if (bytes == 0) continue;
    for (; !live.empty() && live.begin()->first < lifetimes[next].first; live.erase(live.begin())) {
      const std::size_t dead = live.begin()->second;
      gaps.give(plan.offsets[dead], aligned_size(lifetimes[dead].bytes));
    }
    plan.offsets[next] = gaps.take(bytes);
    plan.bytes = std::max(plan.bytes, plan.offsets[next] + bytes);
    live.emplace(lifetimes[next].last, next);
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
