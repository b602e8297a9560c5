// What the toy plugin counts, for tests to read through stepdown_toy_counters.
#pragma once

#include <atomic>
#include <cstdint>

struct ToyCounters {
  std::atomic<int> allocations{0};
  std::atomic<int> live_allocations{0};
  std::atomic<int> live_queues{0};
  std::atomic<int> live_programs{0};
  std::atomic<int> compilations{0};
  std::atomic<int> weight_uploads{0};
  std::atomic<int> uploads{0};
  std::atomic<int> downloads{0};
  std::atomic<int> waits{0};
  std::atomic<std::uint64_t> largest_allocation{0};
};
