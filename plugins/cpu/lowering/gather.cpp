// Picking rows by index, and its gradient. A tensor is seen as [outer, size, inner] around the
// axis, and a row is `inner` elements.

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/axes.hpp"
#include "common/strides.hpp"
#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

using plugin::AxisSplit;
using plugin::Node;

// Fills these rows of the result. `RowBytes` is a constant where it can be, which makes the copy
// one instruction.
template <class RowBytes>
void copy_picked_rows(const std::byte* table, Size size, std::span<const Size> indices,
                      RowBytes row_bytes, Range rows, std::byte* result) {
  const Size count = std::ssize(indices);
  for (Size row = rows.begin; row < rows.end;) {
    const std::byte* lines = table + row / count * size * row_bytes;
    for (const Size index :
         indices.subspan(row % count, std::min(count - row % count, rows.end - row))) {
      std::memcpy(result + row * row_bytes, lines + from_the_start(index, size) * row_bytes,
                  static_cast<std::size_t>(row_bytes));
      ++row;
    }
  }
}

void copy_rows(const std::byte* table, Size size, std::span<const Size> indices, Size row_bytes,
               Range rows, std::byte* result) {
  if (row_bytes > 8 || !std::has_single_bit(static_cast<std::uint64_t>(row_bytes)))
    return copy_picked_rows(table, size, indices, row_bytes, rows, result);
  visit_width(row_bytes, [&]<class T>(T /*zero*/) {
    constexpr std::integral_constant<Size, sizeof(T)> kRowBytes;
    copy_picked_rows(table, size, indices, kRowBytes, rows, result);
  });
}

// For rows of 32 bits, if enough lines share the indices to repay a look at those.
constexpr Size kMinLinesToShuffle = 8;

void pick_words(const AuxiliaryKernels& kernels, const std::byte* table, Size size,
                std::span<const Size> indices, Range lines, std::byte* result) {
  const Size count = std::ssize(indices);
  std::array<Size, kMaxPicks> picks;
  for (Size first = 0; first < count; first += kMaxPicks) {
    const Size some = std::min(kMaxPicks, count - first);
    for (Size i = 0; i < some; ++i) picks[i] = from_the_start(indices[first + i], size);
    kernels.pick_from_lines({.x = reinterpret_cast<const float*>(table) + lines.begin * size,
                             .size = size,
                             .lines = lines.size(),
                             .picks = picks.data(),
                             .count = some,
                             .y = reinterpret_cast<float*>(result) + lines.begin * count + first,
                             .y_stride = count});
  }
}

}  // namespace

AxisLines lines_along(Compiler& compiler, const View& view, std::size_t axis) {
  strides::Order order = view.layout.order();
  View dense = compiler.converted(view, Layout::ordered(view.shape(), order));
  const std::size_t axis_in_memory = std::ranges::find(order, axis) - order.begin();
  const AxisSplit split(dense.transposed(order).shape(), axis_in_memory);
  return {std::move(dense), std::move(order), split};
}

Place int64_indices(Compiler& compiler, const plugin::Value& indices) {
  const View wide = compiler.converted(compiler.view(indices), STEPDOWN_INT64);
  return compiler.converted(wide, Layout::row_major(indices.shape)).place;
}

void check_indices(std::span<const Size> indices, Size size, std::uint64_t node) {
  for (const Size index : indices) {
    if (!is_in_range(index, size)) throw plugin::index_out_of_range(index, size, node);
  }
}

View lower_gather(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const plugin::Value& data = node.inputs[0];
  const plugin::Value& picks = node.inputs[1];
  // With a list of indices the axes stay as they are, and may lie in any order.
  const bool keeps_axes = picks.shape.size() == 1;
  const strides::Order order =
      keeps_axes ? compiler.view(data).layout.order() : strides::row_major_order(data.shape.size());
  const View table = compiler.view(data, Layout::ordered(data.shape, order));
  const std::size_t axis_in_memory =
      std::ranges::find(order, node.attributes.axis()) - order.begin();
  const AxisSplit split(table.transposed(order).shape(), axis_in_memory);
  const Size row_bytes = split.inner * table.width();
  const Size count = picks.count();

  const Shape& shape = node.output.shape;
  View result = compiler.allocate(
      table.type, keeps_axes ? Layout::ordered(shape, order) : Layout::row_major(shape));
  Operands operands;
  const auto x = operands.add<std::byte>(table.place);
  const auto first_index = operands.add<const Size>(int64_indices(compiler, picks));
  const auto y = operands.add<std::byte>(result.place);
  const AuxiliaryKernels* kernels = &auxiliary_kernels(compiler.kernels());
  const bool shuffles =
      table.width() == sizeof(float) && split.inner == 1 && split.outer >= kMinLinesToShuffle;
  compiler.add_kernel("gather", operands.places(), [=, id = node.id()](Addresses at) {
    const std::span indices(first_index(at), static_cast<std::size_t>(count));
    check_indices(indices, split.size, id);
    if (shuffles) {
      parallel_for(ceil_div(split.outer, kMinLinesToShuffle), kMinLinesToShuffle * count,
                   [&](Size begin, Size end) {
                     const Range lines{begin * kMinLinesToShuffle,
                                       std::min(end * kMinLinesToShuffle, split.outer)};
                     pick_words(*kernels, x(at), split.size, indices, lines, y(at));
                   });
      return;
    }
    parallel_for(split.outer * count, split.inner, [&](Size begin, Size end) {
      copy_rows(x(at), split.size, indices, row_bytes, {begin, end}, y(at));
    });
  });
  return result;
}

// An index may repeat, so one thread does all the adding.
View lower_gather_gradient(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const AxisSplit split(node.output.shape, node.attributes.axis());
  const Size count = node.inputs[1].count();

  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));
  Operands operands;
  const auto indices = operands.add<const Size>(int64_indices(compiler, node.inputs[1]));
  const auto gradient = operands.add(compiler.row_major(node.inputs[0]).place);
  const auto y = operands.add(result.place);
  compiler.add_kernel("gather gradient", operands.places(), [=](Addresses at) {
    parallel_for(split.outer * split.size * split.inner, 1,
                 [&](Size begin, Size end) { std::fill(y(at, begin), y(at, end), 0.0F); });
    for (Size row = 0; row < split.outer * count; ++row) {
      const Size index = *indices(at, row % count);
      if (!is_in_range(index, split.size)) continue;
      const Size target = row / count * split.size + from_the_start(index, split.size);
      float* sums = y(at, target * split.inner);
      std::transform(sums, sums + split.inner, gradient(at, row * split.inner), sums, std::plus());
    }
  });
  return result;
}

}  // namespace stepdown::cpu
