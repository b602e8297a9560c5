// Most copies are of many short runs, as in a concatenation of channels, or read across the runs
// that they write, as in a change of layout. Both are done as matrices of the two axes that matter,
// in blocks that stay in the cache. The rest go by rows.

#include "plugins/cpu/compiler/copies.hpp"

#include <algorithm>
#include <cstring>

#include "plugins/cpu/compiler/loop.hpp"
#include "plugins/cpu/kernels/tuning.hpp"

namespace stepdown::cpu {
namespace {

constexpr std::size_t kTo = 0;
constexpr std::size_t kFrom = 1;

// Elements are moved as bytes: their real type is not the integer that stands in for it.
template <class Bits>
void copy_row(const Row& row) {
  constexpr Size kWidth = sizeof(Bits);
  std::byte* to = row.data[kTo];
  const std::byte* from = row.data[kFrom];
  const Size count = row.count;
  const Size to_step = row.step[kTo];
  const Size from_step = row.step[kFrom];
  if (to_step == 1 && from_step == 1) {
    std::memcpy(to, from, static_cast<std::size_t>(count * kWidth));
  } else if (to_step == 1 && from_step == 0) {
    Bits element = 0;
    std::memcpy(&element, from, kWidth);
    for (Size i = 0; i < count; ++i) std::memcpy(to + i * kWidth, &element, kWidth);
  } else if (to_step == 1 && from_step == -1) {
    for (Size i = 0; i < count; ++i) std::memcpy(to + i * kWidth, from - i * kWidth, kWidth);
  } else {
#pragma GCC unroll 4
    for (Size i = 0; i < count; ++i)
      std::memcpy(to + i * to_step * kWidth, from + i * from_step * kWidth, kWidth);
  }
}

// Copies a matrix for each position along the other axes, a block at a time.
class MatrixCopies {
 public:
  using Function = void (*)(const MatrixCopy& copy);

  // The source's elements follow each other along `columns`.
  MatrixCopies(Function function, Size width, std::vector<LoopAxis> others, const LoopAxis& rows,
               const LoopAxis& columns, Size block_columns)
      : function_(function),
        width_(width),
        others_(std::move(others)),
        rows_(rows),
        columns_(columns),
        block_columns_(std::min(columns.size, block_columns)),
        block_rows_(
            std::min(round_up(kBlockElements / block_columns_, kCacheLineBytes), rows.size)) {
    for (const LoopAxis& axis : others_) matrices_ *= axis.size;
  }

  void operator()(Addresses at) const {
    const Size across = ceil_div(columns_.size, block_columns_);
    const Size blocks = across * ceil_div(rows_.size, block_rows_);
    parallel_for(matrices_ * blocks, block_rows_ * block_columns_, [&](Size begin, Size end) {
      for (Size task = begin; task < end; ++task) {
        const Size block = task % blocks;
        copy_block(at, task / blocks, block / across * block_rows_,
                   block % across * block_columns_);
      }
    });
  }

 private:
  static constexpr Size kBlockElements = 8192;

  void copy_block(Addresses at, Size matrix, Size row, Size column) const {
    Size from = row * rows_.strides[kFrom] + column;
    Size to = row * rows_.strides[kTo] + column * columns_.strides[kTo];
    for (auto axis = others_.rbegin(); axis != others_.rend(); ++axis) {
      from += matrix % axis->size * axis->strides[kFrom];
      to += matrix % axis->size * axis->strides[kTo];
      matrix /= axis->size;
    }
    const bool transposes = columns_.strides[kTo] != 1;
    function_({.from = reinterpret_cast<const std::uint8_t*>(at[kFrom]) + from * width_,
               .from_stride = rows_.strides[kFrom],
               .to = reinterpret_cast<std::uint8_t*>(at[kTo]) + to * width_,
               .to_stride = transposes ? columns_.strides[kTo] : rows_.strides[kTo],
               .rows = std::min(block_rows_, rows_.size - row),
               .columns = std::min(block_columns_, columns_.size - column)});
  }

  Function function_;
  Size width_;  // Of an element.
  std::vector<LoopAxis> others_;
  LoopAxis rows_;
  LoopAxis columns_;
  Size block_columns_;
  Size block_rows_;
  Size matrices_ = 1;
};

// Nothing unless the copy is made of matrices that repay a call each.
std::optional<MatrixCopies> as_matrices(const FunctionKernels& functions, Size width,
                                        std::vector<LoopAxis> axes) {
  constexpr Size kMinElements = 16;
  constexpr Size kMaxShortRun = 256;
  constexpr Size kTransposedColumns = 128;
  if (axes.size() < 2 || axes.back().strides[kTo] != 1) return std::nullopt;
  const LoopAxis written = axes.back();
  axes.pop_back();

  const MatrixKernels& kernels = functions.matrices_of(width);
  if (written.strides[kFrom] == 1) {
    constexpr Size kFewRows = 8;
    const bool takes_next_axis = axes.back().size < kFewRows && axes.size() > 1;
    if (takes_next_axis && axes.end()[-2].size > axes.back().size)
      std::swap(axes.back(), axes.end()[-2]);
    const LoopAxis rows = axes.back();
    axes.pop_back();
    if (written.size > kMaxShortRun || rows.size * written.size < kMinElements) return std::nullopt;
    return MatrixCopies(kernels.copy, width, std::move(axes), rows, written, written.size);
  }
  const auto is_read_in_order = [](const LoopAxis& axis) { return axis.strides[kFrom] == 1; };
  const auto found = std::ranges::find_if(axes, is_read_in_order);
  if (found == axes.end() || written.strides[kFrom] == 0) return std::nullopt;
  const LoopAxis read = *found;
  axes.erase(found);
  const bool has_squares = std::min(read.size, written.size) >= 4;
  if (!has_squares && read.size * written.size < kMaxShortRun) return std::nullopt;
  const Size block_columns =
      kTransposedColumns * std::max<Size>(kCacheLineFloats / written.size, 1);
  return MatrixCopies(kernels.transpose, width, std::move(axes), written, read, block_columns);
}

}  // namespace

Kernel copy_kernel(const FunctionKernels& functions, const View& from, const View& to) {
  const std::array operands{to, from};
  if (auto matrices = as_matrices(functions, to.width(), merged_axes(operands)))
    return std::move(*matrices);
  const RowKernel kernel =
      visit_width(to.width(), []<class T>(T /*zero*/) -> RowKernel { return copy_row<T>; });
  return [loop = Loop(operands, /*may_stride_output=*/true), kernel](Addresses at) {
    loop.run(kernel, at);
  };
}

}  // namespace stepdown::cpu
