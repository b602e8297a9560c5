// What the host and the kernels agree on for the ops around a detector's layers: sorting, choosing
// elements and reading between pixels; and for Fourier transforms. These kernels count in 32 bits,
// so no offset into one of their tensors may pass 2^30.
#pragma once

#include "plugins/cuda/kernels/parameters.hpp"

namespace stepdown::cuda {

// The size of the axis that indices from data point into, and where to report one that is outside.
struct IndexCheck {
  Index size = 0;
  Fault* fault = nullptr;
  std::uint64_t node = 0;
};

// ---- Sorting ----

// Elements are sorted by their keys, from the least up.
using SortKey = std::uint64_t;

// The key of an index that is out of range.
constexpr SortKey kNoTarget = ~SortKey{0};

// Gives each element of a dense tensor its key.
struct SortKeys {
  // The key of an index is the place that it names, counted from the start.
  enum Order { kAscending, kDescending, kIndices };

  Order order = kAscending;
  Pointer x{};
  SortKey* keys = nullptr;
  int count = 0;
  IndexCheck check{};  // For kIndices.
};

// One pass of a merge sort over dense lines. A line is a row of sorted runs, of which only the last
// may be short. Each kWays of them become one run, which is cut off after `merged_run` elements.
struct MergeRuns {
  static constexpr int kWays = 8;

  const SortKey* keys = nullptr;
  // Where each key was in its line before the first pass. Null in that pass.
  const std::int32_t* positions = nullptr;
  SortKey* merged_keys = nullptr;
  Pointer merged_positions{};
  int count = 0;  // Of keys.
  Divisor length{}, run{};
  int merged_length = 0, merged_run = 0;
};

// ---- Choosing elements ----

// A line is the elements that differ only along the op's axis. An indexer named for a line gives
// the start of the line that a thread works on.

// x and y are unsigned integers of their elements' width, and y is dense.
struct GatherElements {
  Pointer x{}, indices{}, y{};
  int count = 0;
  Indexer x_line{}, index_at{};
  int x_stride = 0;  // Along a line.
  IndexCheck check{};
};

// Each line of updates has been sorted by target, which is the place in y's line where one goes.
// The sorted lines are cut into chunks, whose totals the first phase computes for the second.
struct ScatterElements {
  enum Phase { kTotalChunks, kUpdate };

  Phase phase = kUpdate;
  stepdown_op reduction = 0;  // A REDUCE_ op. With 0, an update replaces what is there.
  const SortKey* targets = nullptr;
  const std::int32_t* positions = nullptr;  // Of the update that goes with each target.
  Pointer updates{}, y{};
  void* chunk_totals = nullptr;  // In the type that is computed in. May be null.
  int count = 0;                 // Of chunks in the first phase, and of updates in the second.
  int length = 0;                // Of a line of updates.
  int chunk_log2 = 0;
  Indexer place{};  // Of a thread's chunk or update, in its sorted line.
  Indexer sorted_line{}, update_line{}, totals_line{}, y_line{};
  int update_stride = 0, y_stride = 0;  // Along a line.
};

// In float32, with dense tensors. A line is the scores of one class in one image.
struct SuppressBoxes {
  const float* boxes = nullptr;
  const float* scores = nullptr;
  const std::int32_t* ranking = nullptr;  // Each line's positions, from the best score down.
  const float* max_overlap = nullptr;
  const float* min_score = nullptr;
  float* kept_boxes = nullptr;  // Room for [lines, max_kept, 4].
  std::int32_t* y = nullptr;
  int lines = 0;
  Divisor classes{};
  int box_count = 0, max_kept = 0;
};

// ---- Reading between pixels. These compute in float32. ----

// From a dense [outer, size, inner] to [outer, length, inner].
struct Resample {
  static constexpr int kElementsPerVector = 4;

  Pointer x{};  // The weights and y have its type.
  const Index* pixels = nullptr;
  const void* weights = nullptr;
  void* y = nullptr;
  int taps = 0;
  bool in_vectors = false;  // Whether a thread has a vector along `inner`, or one element.
  int count = 0;            // Of threads' work.
  Divisor inner{}, length{};
  IndexCheck check{};
};

// From images of [batch, channels, spatial axes] to a dense [items, channels, places]. A thread
// has one place in a group of channels, which lie as far apart as there are groups.
struct SampledImages {
  static constexpr int kMaxAxes = 5;
  static constexpr int kChannelsPerThread = 4;

  Pointer x{}, y{};
  int count = 0;  // Of threads' work.
  int channels = 0;
  Divisor channel_groups{}, places{};
  bool channels_last = false;  // How y lies.
  int image_stride = 0, channel_stride = 0;
  int axes = 0;
  int sizes[kMaxAxes]{}, strides[kMaxAxes]{};
};

// An item is an image, and a place is one of its points.
struct SamplePoints {
  SampledImages images{};
  Pointer coordinates[SampledImages::kMaxAxes]{};
  int taps_log2 = 0;
  int outside = STEPDOWN_OUTSIDE_ZEROS;
};

// An item is a box, and a place is one of its bins.
struct RoiAlign {
  SampledImages images{};
  Pointer boxes{}, image_indices{};
  int rows = 0;
  Divisor columns{};
  int samples = 0;
  bool takes_largest = false;
  IndexCheck check{};
};

// ---- One pass of a Fourier transform, in float32 ----

// From a dense [rows, length, 1 or 2] to [rows, kept, 2].
struct FourierPass {
  Pointer x{}, y{};
  bool is_complex = false;  // Whether x is.
  bool is_inverse = false;
  int count = 0;  // Of the terms in y.
  int length = 0;
  int radix = 0;
  int part_stride = 0;  // Between the transforms that are joined into one.
  Divisor kept{}, part_length{}, joined_length{};
};

}  // namespace stepdown::cuda
