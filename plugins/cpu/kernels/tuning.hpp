// The sizes by which work is cut up, and the cache sizes that they follow from.
//
// They are constants, not measured at run time, so that a model's sums are taken in the same order
// on all machines that have the same vectors. A larger cache holds the same blocks with room to
// spare.
#pragma once

#include "plugins/cpu/kernels/sizes.hpp"

namespace stepdown::cpu {

// ---- The machine ----

// One core's second-level cache on AMD's Zen 2 and 3. Newer CPUs have more.
inline constexpr Size kL2Bytes = 512 << 10;
inline constexpr Size kCacheLineBytes = 64;

inline constexpr Size kL2Floats = kL2Bytes / Size{sizeof(float)};
inline constexpr Size kCacheLineFloats = kCacheLineBytes / Size{sizeof(float)};

// At least `floats`, and an odd number of cache lines. Rows that lie an even number apart would
// fall into a few sets of the cache, and evict each other.
constexpr Size odd_cache_lines(Size floats) {
  return round_up(floats, 2 * kCacheLineFloats) + kCacheLineFloats;
}

// ---- Matrix products ----

// Four vectors of AVX-512.
inline constexpr Size kMaxPanelWidth = 64;
// The terms of a panel that one pass works through. They stay in L2 while all the rows go by, and
// fill a little over half of it, so that a 3x3 window of 128 channels takes one pass.
inline constexpr Size kMaxPassDepth = kL2Floats * 9 / 16 / kMaxPanelWidth;
// A pass ends between two segments, so a segment must be shorter than a pass.
inline constexpr Size kMaxSegmentLength = kL2Floats / 2 / kMaxPanelWidth;
// A block of rows on the left stays in L2 while all the panels go by.
inline constexpr Size kRowBlockFloats = kL2Floats * 3 / 4;
// Each block reads all the panels from further away, so long rows overrun L2 before it gets lower.
inline constexpr Size kMinBlockRows = 96;
// The kernels take rows by their addresses, which lie on the stack.
inline constexpr Size kMaxRows = 384;
// Reading a panel costs about as much as multiplying so many rows by it.
inline constexpr Size kPanelCostInRows = 16;
// The vectors of columns that a single row is multiplied by at once: enough sums to keep two
// multipliers busy, if each takes four cycles.
inline constexpr Size kRowVectors = 8;

// Products in bfloat16 are taken to do this many multiply-adds in the time of one in float32.
inline constexpr Size kBfloat16Gain = 2;
// With fewer columns, or shorter runs of terms, rounding the rows takes the time that this saves.
inline constexpr Size kMinBfloat16Columns = 16;
inline constexpr Size kMinBfloat16Run = 16;

// An outlier in an integer product costs what widening so many words does.
inline constexpr Size kWordsPerOutlier = 12;

// A single row reads quantised weights in so many places at once. The CPU fetches ahead in each,
// and one place alone leaves a core short of its share of memory's speed.
inline constexpr Size kBlockStreams = 4;
// Threads share out such weights in stretches of about so many bytes.
inline constexpr Size kBlockStretchBytes = 1 << 20;
// How far ahead of their use those are moved on to L1.
inline constexpr Size kBlockFetchBytes = 1024;
// So few rows don't repay unpacking quantised weights into a panel.
inline constexpr Size kFewBlockRows = 3;

// ---- Other layers ----

// A band of a depthwise convolution's input stays in L2 between being written and being read.
inline constexpr Size kDepthwiseBandFloats = kL2Floats * 3 / 4;

// A tile of Winograd's F(4x4, 3x3) is transformed into 6x6 points.
inline constexpr Size kWinogradPoints = 36;
// A block's tiles times their input and output channels, such that all their points stay in L2.
inline constexpr Size kWinogradBlockFloats = kL2Floats / kWinogradPoints;
inline constexpr Size kMinWinogradBlockTiles = 24;
inline constexpr Size kMaxWinogradBlockTiles = 96;
// With more weights than this for each point, reading them costs more than overrunning L2 does, and
// blocks are twice as large.
inline constexpr Size kManyWinogradWeights = kL2Floats / 4;

// Transforming one channel of a tile, in or out, takes about as long as so many multiply-adds.
inline constexpr Size kWinogradTransformCost = 400;

// The queries whose scores are held at once: eight full tiles of the product kernel.
inline constexpr Size kAttentionQueries = 48;
// So few queries don't repay packing the keys and values.
inline constexpr Size kFewQueries = 4;
// For those, the keys of one task. It fetches the next task's while it works.
inline constexpr Size kAttentionKeys = 64;

// A slice of a batch is small enough if its largest value is no larger than this.
inline constexpr Size kSliceBytes = kL2Bytes;

// ---- Threads ----

// Work is counted in additions of elements. A piece smaller than this isn't worth handing over.
inline constexpr Size kMinPieceWork = 32768;
// Enough pieces that threads of unequal speed finish together.
inline constexpr Size kPiecesPerThread = 16;
// Of a float that comes from memory.
inline constexpr Size kWorkPerFloatRead = 4;
// The multiply-adds that the product kernel does in the time of one such addition.
inline constexpr Size kMultipliesPerWork = 16;

}  // namespace stepdown::cpu
