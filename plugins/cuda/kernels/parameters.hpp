// What the host and the kernels agree on. Each kernel takes one of these structs by value, and
// runs in blocks of kThreads along x, in a grid of any size.
#pragma once

#include <cstdint>

#include <stepdown/ops.h>
#include <stepdown/types.h>

#ifdef __CUDACC__
#define STEPDOWN_SHARED __host__ __device__
// nvcc unrolls loops of unknown length, which for these doubles the registers and gains nothing.
#define STEPDOWN_ROLLED _Pragma("unroll 1")
#else
#define STEPDOWN_SHARED
#define STEPDOWN_ROLLED
#endif

namespace stepdown::cuda {

using Index = std::int64_t;

constexpr int kThreads = 256;
constexpr int kWarp = 32;

// Dividing takes a GPU tens of instructions. Below 2^31 this takes a multiplication and a shift
// (Granlund and Montgomery, 1994), and above it divides in 64 bits.
struct Divisor {
  Index value = 1;
  std::uint32_t magic = 0;
  std::uint32_t shift = 0;

  static Divisor of(Index value) {
    Divisor made{value, 0, 0};
    while (made.shift < 31 && (Index{1} << made.shift) < value) ++made.shift;
    const Index excess = (Index{1} << made.shift) - value;
    if (excess >= 0) made.magic = static_cast<std::uint32_t>((excess << 32) / value + 1);
    return made;
  }

  // Divides `n`, and returns the remainder.
  STEPDOWN_SHARED Index take(Index& n) const {
    const Index whole = n;
    if (n >> 31 == 0) {
      const auto low = static_cast<std::uint32_t>(n);
      n = (static_cast<std::uint32_t>(std::uint64_t{low} * magic >> 32) + low) >> shift;
    } else {
      n /= value;
    }
    return whole - n * value;
  }
};

constexpr int kMostAxes = 8;

// Where the nth element of a strided tensor lies. The innermost axis comes first.
struct Indexer {
  int rank = 1;
  Divisor sizes[kMostAxes]{};
  Index strides[kMostAxes]{};

  STEPDOWN_SHARED Index operator()(Index n) const {
    Index offset = 0;
    STEPDOWN_ROLLED
    for (int axis = 0; axis + 1 < rank; ++axis) offset += sizes[axis].take(n) * strides[axis];
    return offset + n * strides[rank - 1];
  }
};

struct Pointer {
  void* data = nullptr;
  stepdown_type type = 0;
};

// ---- Element by element: arithmetic, casts and copies ----

constexpr int kMostOperands = 4;
constexpr int kMostInstructions = 6;
constexpr int kElementsPerThread = 4;

struct Operand {
  Pointer at{};  // With no data, it is `value`.
  Indexer index{};
  double value = 0;
};

// x = op(x), op(x, operand) or, if swapped, op(operand, x). Where reads that operand and the next.
struct Instruction {
  stepdown_op op = 0;
  int operand = -1;
  bool swapped = false;
  double alpha = 0;
  double beta = 0;
};

// x starts as operand 0. The result may be that operand.
struct Elementwise {
  Index count = 0;
  Operand result{};
  Operand operands[kMostOperands]{};
  int instruction_count = 0;
  Instruction instructions[kMostInstructions]{};
};

constexpr int kTile = 32;

// A copy that reads along one axis and writes along another, through shared memory.
struct Transpose {
  const void* from = nullptr;
  void* to = nullptr;
  Index tiles = 0;
  Divisor read_tiles{}, written_tiles{};
  Index read_size = 0, written_size = 0;  // Of the axes that are contiguous in `from` and in `to`.
  Index from_stride = 0, to_stride = 0;   // Each along the other's axis.
  Indexer from_rest{}, to_rest{};
};

// In host memory that the device can write, and only ever written on a bad index.
struct Fault {
  std::uint64_t node = 0;
  Index index = 0;
  Index size = 0;  // 0 while there is none.
};

// From a dense [outer, size, inner] to [outer, indices, inner]. `scatter` adds the other way.
struct Gather {
  const void* from = nullptr;
  Pointer indices{};
  void* to = nullptr;
  Index count = 0, size = 0;
  Divisor inner{}, index_count{};
  Fault* fault = nullptr;
  std::uint64_t node = 0;
};

// ---- Along rows ----

// `lanes` threads share each row: 1, kWarp or kThreads. With 1, neighbours should be adjacent rows.
struct Rows {
  stepdown_op op = 0;
  Pointer x{}, y{};
  Index count = 0, length = 0;
  int lanes = 1;
  Indexer start{}, along{};
  // A reduction cuts each row into pieces of this length, and writes [pieces, rows] times `factor`.
  Index piece = 0;
  Divisor rows{};
  double factor = 1;
  // Of a layer norm. The ops that aren't reductions write y as x lies.
  Pointer scale{}, shift{};
  double epsilon = 0;
};

// ---- Sliding windows, always over three spatial axes ----

struct Window {
  stepdown_op op = 0;
  Pointer x{}, y{}, weights{}, bias{};
  Index count = 0;  // Of threads' work.
  Divisor channels{}, out[3]{};
  Index in[3]{}, kernel[3]{}, strides[3]{}, dilations[3]{}, pads[3]{};
  Index x_strides[5]{};
  bool channels_last = false;  // How y lies.
  bool count_pads = false;
  // Of a depthwise convolution: outputs per input channel, and the range to clip to.
  Divisor multiplier{};
  double least = 0, most = 0;
  // Of im2col: the output positions that this launch covers.
  Index first = 0;
  Divisor positions{};
};

// ---- One step of a recurrent layer, in float32. The tensors are those of stepdown/ops.h. ----

struct Recurrence {
  // A GRU that resets before its candidate's product has a phase for only that.
  enum Phase { kLstm, kGru, kGruReset };

  Phase phase = kLstm;
  bool resets_after = false;
  unsigned backwards = 0;  // A bit for each direction.
  Index step = 0;          // Counted from wherever a direction starts.
  Index steps = 0;
  Index count = 0;  // directions * batch * hidden
  Divisor batch{}, hidden{};
  const float* from_input = nullptr;  // [directions, steps, batch, gates * hidden]
  const float* from_state = nullptr;  // [directions, batch, gates * hidden]
  const float* bias = nullptr;
  const std::int32_t* lengths = nullptr;  // May be null.
  float* let_through = nullptr;           // What kGruReset writes: reset * h.
  float* result = nullptr;
};

// X(name, parameters, what it calls). The suffix is the type that it computes in, or a width.
#define STEPDOWN_KERNELS(X)                                   \
  X(elementwise_f32, Elementwise, elementwise<float>)         \
  X(elementwise_f64, Elementwise, elementwise<double>)        \
  X(elementwise_i64, Elementwise, elementwise<std::int64_t>)  \
  X(elementwise_u64, Elementwise, elementwise<std::uint64_t>) \
  X(reduce_f32, Rows, reduce<float>)                          \
  X(reduce_f64, Rows, reduce<double>)                         \
  X(reduce_i64, Rows, reduce<std::int64_t>)                   \
  X(reduce_u64, Rows, reduce<std::uint64_t>)                  \
  X(transpose_1, Transpose, transpose<std::uint8_t>)          \
  X(transpose_2, Transpose, transpose<std::uint16_t>)         \
  X(transpose_4, Transpose, transpose<std::uint32_t>)         \
  X(transpose_8, Transpose, transpose<std::uint64_t>)         \
  X(gather_1, Gather, gather<std::uint8_t>)                   \
  X(gather_2, Gather, gather<std::uint16_t>)                  \
  X(gather_4, Gather, gather<std::uint32_t>)                  \
  X(gather_8, Gather, gather<std::uint64_t>)                  \
  X(scatter_f32, Gather, scatter<float>)                      \
  X(scatter_f64, Gather, scatter<double>)                     \
  X(normalise_f32, Rows, normalise<float>)                    \
  X(normalise_f64, Rows, normalise<double>)                   \
  X(pool_f32, Window, pool<float>)                            \
  X(pool_f64, Window, pool<double>)                           \
  X(depthwise_f32, Window, depthwise<float>)                  \
  X(depthwise_f64, Window, depthwise<double>)                 \
  X(im2col_f32, Window, im2col<float>)                        \
  X(im2col_f64, Window, im2col<double>)                       \
  X(col2im_f32, Window, col2im<float>)                        \
  X(col2im_f64, Window, col2im<double>)                       \
  X(recur_f32, Recurrence, recur)

}  // namespace stepdown::cuda
