// Reading and writing single elements at indices.
#pragma once

#include "plugins/cuda/kernels/indices.cuh"
#include "plugins/cuda/kernels/rows.cuh"

namespace stepdown::cuda {
namespace {

__device__ __forceinline__ void gather_by_element(const GatherElements& p) {
  for_each(p.count, [&](Index element) {
    const auto n = static_cast<int>(element);
    const int place = checked_place(p.check, load<Index>(p.indices, p.index_at(n)));
    std::uint64_t bits = 0;
    if (place >= 0) bits = load<std::uint64_t>(p.x, p.x_line(n) + place * p.x_stride);
    store(p.y, n, bits);
  });
}

// One line of a scatter's updates, sorted by their targets. Those with one target are a run, in
// which they have their original order.
template <class T>
class SortedUpdates {
 public:
  __device__ __forceinline__ SortedUpdates(const ScatterElements& p, int n)
      : p_(p),
        sorted_start_(p.sorted_line(n)),
        update_start_(p.update_line(n)),
        totals_start_(p.totals_line(n)) {}

  [[nodiscard]] __device__ __forceinline__ SortKey target(int place) const {
    return p_.targets[sorted_start_ + place];
  }

  [[nodiscard]] __device__ __forceinline__ bool goes_to(int place, SortKey wanted) const {
    return place >= 0 && place < p_.length && target(place) == wanted;
  }

  [[nodiscard]] __device__ __forceinline__ T update(int place) const {
    const int position = p_.positions[sorted_start_ + place];
    return load<T>(p_.updates, update_start_ + position * p_.update_stride);
  }

  // Of the chunk that has this place.
  [[nodiscard]] __device__ __forceinline__ T& chunk_total(int place) const {
    return static_cast<T*>(p_.chunk_totals)[totals_start_ + (place >> p_.chunk_log2)];
  }

 private:
  const ScatterElements& p_;
  int sorted_start_;
  int update_start_;
  int totals_start_;
};

// Only a chunk that lies within one run needs a total.
template <class T>
__device__ __forceinline__ void total_chunk(const ScatterElements& p, const SortedUpdates<T>& line,
                                            int chunk) {
  const int first = chunk << p.chunk_log2;
  const int end = first + (1 << p.chunk_log2);
  if (line.target(first) != line.target(end - 1)) return;
  T total = identity<T>(p.reduction);
  STEPDOWN_ROLLED
  for (int place = first; place < end; ++place)
    total = combined(p.reduction, total, line.update(place));
  line.chunk_total(first) = total;
}

// Joins to `total` the run that starts at `first`, with one step for each whole chunk in it.
template <class T>
__device__ __forceinline__ T join_run(const ScatterElements& p, const SortedUpdates<T>& line,
                                      int first, T total) {
  const SortKey target = line.target(first);
  const int chunk = 1 << p.chunk_log2;
  STEPDOWN_ROLLED
  for (int place = first; line.goes_to(place, target);) {
    const bool starts_chunk = p.chunk_totals != nullptr && (place & (chunk - 1)) == 0;
    const bool has_total = starts_chunk && line.goes_to(place + chunk - 1, target);
    total = combined(p.reduction, total, has_total ? line.chunk_total(place) : line.update(place));
    place += has_total ? chunk : 1;
  }
  return total;
}

// y starts as a copy of x. One thread of each run writes its target: the last if updates replace
// each other, and else the first. So the result needs no atomics, and is the same every time.
template <class T>
__device__ __forceinline__ void scatter_sorted(const ScatterElements& p) {
  for_each(p.count, [&](Index work) {
    const auto n = static_cast<int>(work);
    const SortedUpdates<T> line(p, n);
    const int place = p.place(n);
    if (p.phase == ScatterElements::kTotalChunks) return total_chunk(p, line, place);

    const SortKey target = line.target(place);
    const bool replaces = p.reduction == 0;
    const int neighbour = replaces ? place + 1 : place - 1;
    if (target == kNoTarget || line.goes_to(neighbour, target)) return;
    const int at = p.y_line(n) + static_cast<int>(target) * p.y_stride;
    store(p.y, at, replaces ? line.update(place) : join_run(p, line, place, load<T>(p.y, at)));
  });
}

}  // namespace
}  // namespace stepdown::cuda
