// Exact products of 8-bit integers, by the kernel of quantised layers. That gives float32, which
// holds any sum of 512 products. So the terms are cut into chunks, whose sums are added as int32.
//
// The kernel takes uint8 rows and int8 weights without a zero point. A factor of the other type is
// moved by 128, and its zero point with it. The weights' zero point is taken off afterwards:
// sum((a - za) * (b - zb)) is sum((a - za) * b) - zb * sum(a - za).

#include <cstring>

#include "plugins/cpu/lowering/auxiliary/batches.hpp"
#include "plugins/cpu/lowering/integer_rows.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/strips.hpp"

namespace stepdown::cpu {
namespace {

constexpr Size kMaxChunkDepth = 512;
static_assert(kMaxChunkDepth * 255 * 128 <= 1 << 24);

// The right factor: for each of its matrices, the strips of each chunk.
struct ChunkedStrips {
  ChunkedStrips(const VectorKernels& layer_kernels, const plugin::Value& value)
      : kernels(&layer_kernels),
        depth(value.shape.end()[-2]),
        columns(value.shape.back()),
        matrices(value.count() / (depth * columns)),
        chunk_depth(round_up(even_piece(depth, kMaxChunkDepth), kCacheLineBytes)),
        chunks(ceil_div(depth, chunk_depth)),
        chunk_bytes(of_chunk(0).bytes()),
        is_signed(value.type == STEPDOWN_INT8) {}

  [[nodiscard]] Range terms_of(Size chunk) const {
    return {chunk * chunk_depth, std::min((chunk + 1) * chunk_depth, depth)};
  }
  [[nodiscard]] Strips of_chunk(Size chunk) const {
    return {*kernels, terms_of(chunk).size(), columns};
  }

  [[nodiscard]] Packing packing() const {
    const auto pack_all = [self = *this](const void* plain, void* packed) {
      parallel_for(self.matrices * self.chunks, self.chunk_bytes, [&](Size begin, Size end) {
        for (Size i = begin; i < end; ++i) {
          const Size chunk = i % self.chunks;
          const Size first_row = i / self.chunks * self.depth + self.terms_of(chunk).begin;
          self.of_chunk(chunk).pack(static_cast<const std::byte*>(plain) + first_row * self.columns,
                                    self.is_signed,
                                    static_cast<std::byte*>(packed) + i * self.chunk_bytes);
        }
      });
    };
    return {.name = "chunked strips",
            .sizes = {depth, columns, kernels->lanes},
            .bytes = static_cast<std::uint64_t>(matrices * chunks * chunk_bytes),
            .pack = pack_all};
  }

  const VectorKernels* kernels;
  Size depth;
  Size columns;
  Size matrices;
  Size chunk_depth;
  Size chunks;
  Size chunk_bytes;
  bool is_signed;
};

// One for each row of the left factor, or for each column of the right one.
Place zero_points_of(Compiler& compiler, const plugin::Value& zero, Shape factor, Size depth_axis) {
  factor.end()[depth_axis] = 1;
  const View wide = compiler.converted(compiler.view(zero), STEPDOWN_INT32);
  return compiler.converted(wide.broadcast(factor), Layout::row_major(factor)).place;
}

// The number of the operand's matrix that goes into each one of the result.
BroadcastMatrices matrix_numbers(const Shape& result, Shape operand) {
  operand.end()[-1] = operand.end()[-2] = 1;
  return {result, operand, plugin::dense_strides(operand)};
}

// Copies terms as uint8, and returns their sum.
std::int32_t copy_as_unsigned(const std::uint8_t* from, Size count, std::uint8_t flip,
                              std::uint8_t* to) {
  // The compiler turns a block of a fixed size into vector code.
  std::array<std::uint8_t, 16> block;
  std::int32_t sum = 0;
  Size done = 0;
  for (; done + std::ssize(block) <= count; done += std::ssize(block)) {
    for (Size i = 0; i < std::ssize(block); ++i) block[i] = from[done + i] ^ flip;
    for (const std::uint8_t term : block) sum += term;
    std::memcpy(to + done, block.data(), sizeof block);
  }
  for (; done < count; ++done) {
    to[done] = from[done] ^ flip;
    sum += to[done];
  }
  return sum;
}

class IntegerMatMulKernel {
 public:
  IntegerMatMulKernel(Compiler& compiler, const plugin::Node& node, Place result,
                      Operands& operands)
      : kernels_(compiler.kernels()->integers),
        add_exact_sums_(auxiliary_kernels(compiler.kernels()).add_exact_sums),
        weights_(*compiler.kernels(), node.inputs[1]),
        left_matrices_(matrix_numbers(node.output.shape, node.inputs[0].shape)),
        right_matrices_(matrix_numbers(node.output.shape, node.inputs[1].shape)),
        rows_(node.output.shape.end()[-2]),
        all_rows_(node.inputs[0].count() / weights_.depth),
        // The rows of one call of the kernel share a zero point.
        block_rows_(node.inputs[2].shape.end()[-2] > 1 ? 1 : even_piece(rows_, kMinBlockRows)),
        block_columns_(kRowVectors * compiler.kernels()->lanes),
        left_shift_(node.inputs[0].type == STEPDOWN_INT8 ? kWeightShift : 0) {
    const plugin::Value& a = node.inputs[0];
    const plugin::Value& b = node.inputs[1];
    a_ = operands.add<const std::uint8_t>(compiler.row_major(a).place);
    strips_ = operands.add<const std::uint8_t>(compiler.packed(b, weights_.packing()));
    a_zeros_ =
        operands.add<const std::int32_t>(zero_points_of(compiler, node.inputs[2], a.shape, -1));
    b_zeros_ =
        operands.add<const std::int32_t>(zero_points_of(compiler, node.inputs[3], b.shape, -2));
    const Size parts = weights_.chunks * all_rows_;
    prepared_ = operands.add<IntegerRow>(compiler.scratch(parts * sizeof(IntegerRow)));
    row_sums_ = operands.add<std::int32_t>(compiler.scratch(parts * sizeof(std::int32_t)));
    row_memory_ = IntegerRowMemory(compiler, operands, parts, weights_.chunk_depth);
    sums_ =
        operands.add(compiler.scratch_floats(compiler.threads() * block_rows_ * block_columns_));
    result_ = operands.add<std::int32_t>(result);
    ones_.fill(1);
  }

  void operator()(Addresses at) const {
    parallel_for(weights_.chunks * all_rows_, weights_.chunk_depth / 2, [&](Size begin, Size end) {
      for (Size part = begin; part < end; ++part) prepare(at, part);
    });

    const Size row_blocks = ceil_div(rows_, block_rows_);
    const Size column_blocks = ceil_div(weights_.columns, block_columns_);
    const Size tasks = left_matrices_.count() * row_blocks * column_blocks;
    const Size work_each =
        (block_rows_ + kPanelCostInRows) * weights_.depth * block_columns_ / kMultipliesPerWork / 2;
    parallel_for(tasks, work_each, [&](Size begin, Size end, int thread) {
      for (Size task = begin; task < end; ++task) {
        const Size row = task / column_blocks % row_blocks * block_rows_;
        const Size column = task % column_blocks * block_columns_;
        const Block block{.matrix = task / column_blocks / row_blocks,
                          .rows = {row, std::min(row + block_rows_, rows_)},
                          .columns = {column, std::min(column + block_columns_, weights_.columns)},
                          .sums = sums_(at, thread * block_rows_ * block_columns_)};
        for (Size chunk = 0; chunk < weights_.chunks; ++chunk) multiply(at, block, chunk);
      }
    });
  }

 private:
  static constexpr Size kMaxBlockColumns = 2 * kMaxPanelWidth;

  struct Block {
    Size matrix;  // Of the result.
    Range rows;
    Range columns;
    float* sums;
  };

  // A part is one chunk of one row. Those of a chunk follow each other.
  void prepare(Addresses at, Size part) const {
    const Size row = part % all_rows_;
    const Range terms = weights_.terms_of(part / all_rows_);
    const std::int32_t zero_point = *a_zeros_(at, row) + left_shift_;
    std::array<std::uint8_t, kMaxChunkDepth> bytes;
    const std::int32_t sum =
        copy_as_unsigned(a_(at, row * weights_.depth + terms.begin), terms.size(),
                         static_cast<std::uint8_t>(left_shift_), bytes.data());
    *row_sums_(at, part) = sum - zero_point * static_cast<std::int32_t>(terms.size());

    IntegerRow prepared = row_memory_.room_for(at, part);
    kernels_.prepare_row(bytes.data(), terms.size(), zero_point, prepared);
    *prepared_(at, part) = prepared;
  }

  void multiply(Addresses at, const Block& block, Size chunk) const {
    const Strips strips = weights_.of_chunk(chunk);
    const Size first_row = left_matrices_.offset_for(block.matrix) * rows_ + block.rows.begin;
    const Size first_part = chunk * all_rows_ + first_row;
    const Size right = right_matrices_.offset_for(block.matrix);
    const Size chunk_start = (right * weights_.chunks + chunk) * weights_.chunk_bytes;
    kernels_.multiply(
        {.rows = {prepared_(at, first_part), prepared_(at, first_part + block.rows.size())},
         .words = strips.words,
         .zero_point = *a_zeros_(at, first_row) + left_shift_,
         .strips = strips_(at, chunk_start + strips.offset_of(block.columns.begin)),
         .strip_bytes = strips.bytes_each,
         .columns = block.columns.size(),
         .scale = ones_.data(),
         .bias = zeros_.data(),
         .residual = nullptr,
         .out = block.sums,
         .out_stride = block_columns_});

    for (Size row = 0; row < block.rows.size(); ++row) {
      const Size result_row = block.matrix * rows_ + block.rows.begin + row;
      add_exact_sums_({.sums = block.sums + row * block_columns_,
                       .count = block.columns.size(),
                       .row_sum = *row_sums_(at, first_part + row),
                       .zero_points = b_zeros_(at, right * weights_.columns + block.columns.begin),
                       .zero_shift = weights_.is_signed ? 0 : kWeightShift,
                       .is_first = chunk == 0,
                       .out = result_(at, result_row * weights_.columns + block.columns.begin)});
    }
  }

  const IntegerKernels& kernels_;
  decltype(AuxiliaryKernels::add_exact_sums) add_exact_sums_;
  ChunkedStrips weights_;
  BroadcastMatrices left_matrices_;
  BroadcastMatrices right_matrices_;
  Size rows_;      // Of one matrix.
  Size all_rows_;  // Of the left factor.
  Size block_rows_;
  Size block_columns_;
  std::int32_t left_shift_;
  std::array<float, kMaxBlockColumns> ones_{};  // The kernel's scale and bias.
  std::array<float, kMaxBlockColumns> zeros_{};
  Operand<const std::uint8_t> a_;
  Operand<const std::uint8_t> strips_;
  Operand<const std::int32_t> a_zeros_;
  Operand<const std::int32_t> b_zeros_;
  Operand<IntegerRow> prepared_;  // These five are by part.
  Operand<std::int32_t> row_sums_;
  IntegerRowMemory row_memory_;
  Operand<> sums_;  // A block for each thread.
  Operand<std::int32_t> result_;
};

}  // namespace

View lower_integer_matmul(Compiler& compiler, const Group& group) {
  View result = compiler.allocate(STEPDOWN_INT32, Layout::row_major(group.head->output.shape));
  Operands operands;
  const IntegerMatMulKernel kernel(compiler, *group.head, result.place, operands);
  compiler.add_kernel("exact integer product", operands.places(), kernel);
  return result;
}

}  // namespace stepdown::cpu
