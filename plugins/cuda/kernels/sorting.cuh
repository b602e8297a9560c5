// A stable merge sort, in which every element finds its own place. An element's rank in a merged
// run is its rank in its own run, plus the number of elements that come before it in each other
// run, which a binary search finds. So threads never wait for each other, and one long line keeps
// a GPU as busy as many short ones do.
#pragma once

#include "plugins/cuda/kernels/indices.cuh"

namespace stepdown::cuda {
namespace {

constexpr SortKey kSignBit = SortKey{1} << 63;

// The bits of positive numbers ascend with them, and those of negative ones descend. NaN is above
// all, and both zeros are equal.
__device__ __forceinline__ SortKey key_of_real(double x) {
  if (is_nan(x)) return ~SortKey{0};
  if (x == 0) return kSignBit;
  const auto bits = static_cast<SortKey>(__double_as_longlong(x));
  return x < 0 ? ~bits : bits | kSignBit;
}

template <class Stored>
__device__ __forceinline__ SortKey ascending_key(Stored x) {
  if constexpr (std::is_unsigned_v<Stored> || std::is_same_v<Stored, Bool>) {
    return convert<SortKey>(x);
  } else if constexpr (std::is_integral_v<Stored>) {
    return static_cast<SortKey>(Index{x}) ^ kSignBit;
  } else {
    return key_of_real(convert<double>(x));
  }
}

__device__ __forceinline__ void make_sort_keys(const SortKeys& p) {
  for_each(p.count, [&](Index n) {
    SortKey key = 0;
    if (p.order == SortKeys::kIndices) {
      const int place = checked_place(p.check, load<Index>(p.x, n));
      key = place >= 0 ? static_cast<SortKey>(place) : kNoTarget;
    } else {
      with_any_type(p.x, [&](const auto* x) { key = ascending_key(x[n]); });
    }
    p.keys[n] = p.order == SortKeys::kDescending ? ~key : key;
  });
}

// How many keys of a sorted run are below `key`, or if `with_equals`, not above it.
__device__ __forceinline__ int count_below(const SortKey* run, int length, SortKey key,
                                           bool with_equals) {
  int low = 0;
  int high = length;
  while (low < high) {
    const int middle = low + (high - low) / 2;
    const SortKey other = run[middle];
    if (other < key || (with_equals && other == key)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

__device__ __forceinline__ void merge_sorted_runs(const MergeRuns& p) {
  const auto length = static_cast<int>(p.length.value);
  const auto run_length = static_cast<int>(p.run.value);
  for_each(p.count, [&](Index n) {
    auto line = static_cast<int>(n);
    const int place = p.length.take(line);
    int own_run = place;
    int rank = p.run.take(own_run);
    const int group = own_run / MergeRuns::kWays;
    const SortKey* keys = p.keys + line * length;
    const SortKey key = keys[place];

    STEPDOWN_ROLLED
    for (int way = 0; way < MergeRuns::kWays; ++way) {
      const int run = group * MergeRuns::kWays + way;
      const int start = run * run_length;
      if (start >= length) break;
      if (run == own_run) continue;
      // An equal key of an earlier run comes first, which makes the sort stable.
      rank += count_below(keys + start, lesser(run_length, length - start), key, run < own_run);
      if (rank >= p.merged_run) return;
    }

    const int to = line * p.merged_length + group * p.merged_run + rank;
    p.merged_keys[to] = key;
    store<Index>(p.merged_positions, to, p.positions != nullptr ? p.positions[n] : place);
  });
}

}  // namespace
}  // namespace stepdown::cuda
