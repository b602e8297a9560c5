// Non-maximum suppression. Whether a box is kept depends on which better ones were, so a block
// takes one line's boxes from the best down, a warp's worth of candidates at each step.
//
// Lane i of every warp holds the step's ith candidate. The warps share out the comparisons, with
// the boxes kept so far and with the step's other candidates. What is left to do in order is then
// only arithmetic on bits.
#pragma once

#include "plugins/cuda/kernels/detection_parameters.hpp"
#include "plugins/cuda/kernels/vectors.cuh"

namespace stepdown::cuda {
namespace {

constexpr int kWarpsInBlock = kThreads / kWarp;

// Products are rounded before they are added, as `reference` rounds them: a fused multiply-add
// would decide otherwise where an overlap equals the limit.
struct alignas(kVectorBytes) Box {
  float top, left, bottom, right;

  // From two opposite corners. With a NaN among them, it is empty.
  static __device__ __forceinline__ Box between(const float* corners) {
    const auto given = Floats<4>::load(corners);
    const Box box{lesser(given.x[0], given.x[2]), lesser(given.x[1], given.x[3]),
                  greater(given.x[0], given.x[2]), greater(given.x[1], given.x[3])};
    return is_nan(box.top) || is_nan(box.left) ? Box{} : box;
  }

  [[nodiscard]] __device__ __forceinline__ float area() const {
    return __fmul_rn(bottom - top, right - left);
  }

  [[nodiscard]] __device__ __forceinline__ bool hides(const Box& other, float max_overlap) const {
    const float height = std::fmin(bottom, other.bottom) - std::fmax(top, other.top);
    const float width = std::fmin(right, other.right) - std::fmax(left, other.left);
    const float shared = height > 0 && width > 0 ? __fmul_rn(height, width) : 0;
    return shared > 0 && shared / (area() + other.area() - shared) > max_overlap;
  }
};

// A candidate's rivals are the better ones of its step that would hide it, with a bit for each. One
// that is out in any case has its own bit set. All lanes of a warp call this, and get the bits of
// the candidates that are kept.
__device__ __forceinline__ unsigned winners_of_step(unsigned rivals) {
  unsigned winners = 0;
  STEPDOWN_ROLLED
  for (int lane = 0; lane < kWarp; ++lane) {
    const unsigned with_this_one = winners | 1U << lane;
    if ((__shfl_sync(kWholeWarp, rivals, lane) & with_this_one) == 0) winners = with_this_one;
  }
  return winners;
}

// All threads of a block call each of these functions together.
class Suppression {
 public:
  __device__ __forceinline__ Suppression(const SuppressBoxes& p, int line)
      : p_(p),
        boxes_(p.boxes + 4 * p.classes.quotient(line) * p.box_count),
        scores_(p.scores + line * p.box_count),
        ranking_(p.ranking + line * p.box_count),
        kept_boxes_(reinterpret_cast<Box*>(p.kept_boxes) + line * p.max_kept),
        kept_indices_(p.y + line * p.max_kept),
        max_overlap_(*p.max_overlap),
        min_score_(*p.min_score) {}

  __device__ __forceinline__ void run() {
    STEPDOWN_ROLLED
    for (int first = 0; first < p_.box_count && kept_ < p_.max_kept; first += kWarp) {
      // A NaN doesn't end the search: those are ranked first.
      if (scores_[ranking_[first]] <= min_score_) break;
      step(first);
    }
    STEPDOWN_ROLLED
    for (int i = kept_ + static_cast<int>(threadIdx.x); i < p_.max_kept; i += kThreads)
      kept_indices_[i] = -1;
  }

 private:
  [[nodiscard]] static __device__ __forceinline__ int lane() { return threadIdx.x % kWarp; }
  [[nodiscard]] static __device__ __forceinline__ int warp() { return threadIdx.x / kWarp; }

  // Past the end, the last box stands in.
  [[nodiscard]] __device__ __forceinline__ int index_at(int rank) const {
    return ranking_[lesser(rank, p_.box_count - 1)];
  }

  // Those that this warp's share of the comparisons finds.
  [[nodiscard]] __device__ __forceinline__ unsigned find_rivals(const Box& box, int first) const {
    STEPDOWN_ROLLED
    for (int i = warp(); i < kept_; i += kWarpsInBlock) {
      const Box kept = kept_boxes_[i];
      if (kept.hides(box, max_overlap_)) return 1U << lane();
    }
    unsigned rivals = 0;
    STEPDOWN_ROLLED
    for (int better = warp(); better < lane(); better += kWarpsInBlock) {
      const Box rival = Box::between(boxes_ + 4 * index_at(first + better));
      if (rival.hides(box, max_overlap_)) rivals |= 1U << better;
    }
    return rivals;
  }

  __device__ __forceinline__ void step(int first) {
    __shared__ unsigned rivals_by_warp[kWarpsInBlock][kWarp];
    __shared__ int newly_kept;
    const int index = index_at(first + lane());
    const Box box = Box::between(boxes_ + 4 * index);
    const bool is_candidate = first + lane() < p_.box_count && scores_[index] > min_score_;
    rivals_by_warp[warp()][lane()] = is_candidate ? find_rivals(box, first) : 1U << lane();
    __syncthreads();

    if (warp() == 0) {
      unsigned rivals = 0;
      for (const auto& found : rivals_by_warp) rivals |= found[lane()];
      const unsigned winners = winners_of_step(rivals);
      const unsigned own_bit = 1U << lane();
      const int slot = kept_ + __popc(winners & (own_bit - 1));
      if ((winners & own_bit) != 0 && slot < p_.max_kept) {
        kept_boxes_[slot] = box;
        kept_indices_[slot] = index;
      }
      if (lane() == 0) newly_kept = __popc(winners);
    }
    __syncthreads();
    kept_ += newly_kept;
  }

  const SuppressBoxes& p_;
  const float* boxes_;
  const float* scores_;
  const std::int32_t* ranking_;
  Box* kept_boxes_;
  std::int32_t* kept_indices_;
  float max_overlap_;
  float min_score_;
  int kept_ = 0;  // The same in all threads. The last step may take it past max_kept.
};

__device__ __forceinline__ void suppress_boxes(const SuppressBoxes& p) {
  STEPDOWN_ROLLED
  for (Index line = blockIdx.x; line < p.lines; line += gridDim.x)
    Suppression(p, static_cast<int>(line)).run();
}

}  // namespace
}  // namespace stepdown::cuda
