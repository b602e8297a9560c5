#include "plugins/cpu/compiler/loop.hpp"

#include <algorithm>

namespace stepdown::cpu {

// Goes through the axes in the output's order, and merges each into the one outside it if, in every
// operand, a whole turn of the inner one is one step of the outer.
std::vector<LoopAxis> merged_axes(std::span<const View> operands) {
  std::vector<LoopAxis> axes;
  for (const std::size_t index : operands[0].layout.order()) {
    LoopAxis axis{operands[0].shape()[index], {}};
    if (axis.size == 1) continue;
    bool merges = !axes.empty();
    for (std::size_t k = 0; k < operands.size(); ++k) {
      axis.strides[k] = operands[k].layout.strides[index];
      merges = merges && axes.back().strides[k] == axis.strides[k] * axis.size;
    }
    if (merges) {
      axis.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  return axes;
}

Loop::Loop(std::span<const View> operands, bool may_stride_output) : outer_(merged_axes(operands)) {
  constexpr Size kMaxVeryShortRow = 4;
  for (std::size_t k = 0; k < operands.size(); ++k) widths_[k] = operands[k].width();
  if (outer_.empty()) return;
  inner_ = outer_.back();
  outer_.pop_back();
  const bool is_very_short = inner_.size <= kMaxVeryShortRow;
  if (may_stride_output && is_very_short && !outer_.empty() && outer_.back().size > inner_.size)
    std::swap(inner_, outer_.back());
  for (const LoopAxis& axis : outer_) rows_ *= axis.size;
}

// An odometer over the outer axes, which keeps each operand's offset up to date.
class Loop::Cursor {
 public:
  Cursor(const std::vector<LoopAxis>& axes, Size row) : axes_(axes) {
    for (std::size_t axis = axes_.size(); axis-- > 0;) {
      move(axis, row % axes_[axis].size);
      row /= axes_[axis].size;
    }
  }

  [[nodiscard]] Size offset(std::size_t operand) const { return offsets_[operand]; }

  // The rows from this one to the end of the innermost of the outer axes.
  [[nodiscard]] Size rows_in_line() const {
    return axes_.empty() ? 1 : axes_.back().size - position_[axes_.size() - 1];
  }

  // By `rows_in_line` at most.
  void advance(Size rows) {
    if (rows > 1) move(axes_.size() - 1, rows - 1);
    for (std::size_t axis = axes_.size(); axis-- > 0;) {
      if (position_[axis] + 1 < axes_[axis].size) return move(axis, 1);
      move(axis, -position_[axis]);
    }
  }

 private:
  void move(std::size_t axis, Size steps) {
    position_[axis] += steps;
    for (std::size_t k = 0; k < kMaxOperands; ++k) offsets_[k] += steps * axes_[axis].strides[k];
  }

  const std::vector<LoopAxis>& axes_;
  std::array<Size, STEPDOWN_MAX_RANK> position_{};
  std::array<Size, kMaxOperands> offsets_{};
};

void Loop::run(RowKernel kernel, std::span<std::byte* const> data, Row row) const {
  row.step = inner_.strides;
  if (!outer_.empty()) row.line_step = outer_.back().strides;
  // Pieces are counted in elements, so that one long row is shared out too.
  parallel_for(rows_ * inner_.size, 1, [&](Size begin, Size end) {
    Row part = row;
    Cursor cursor(outer_, begin / inner_.size);
    Size first_column = begin % inner_.size;
    for (Size done = begin; done < end; done += part.count * part.lines) {
      part.count = std::min(inner_.size - first_column, end - done);
      const bool has_lines = row.takes_lines && part.count == inner_.size;
      part.lines = has_lines ? std::min(cursor.rows_in_line(), (end - done) / inner_.size) : 1;
      for (std::size_t k = 0; k < data.size(); ++k)
        part.data[k] = data[k] + (cursor.offset(k) + first_column * inner_.strides[k]) * widths_[k];
      kernel(part);
      cursor.advance(part.lines);
      first_column = 0;
    }
  });
}

Type computed_as(Type type) {
  const TypeInfo info = type_info(type);
  if (info.kind == 'f') return info.bytes == 8 ? STEPDOWN_FLOAT64 : STEPDOWN_FLOAT32;
  if (info.kind == 'i') return STEPDOWN_INT64;
  return info.bytes == 1 ? STEPDOWN_UINT8 : STEPDOWN_UINT64;
}

}  // namespace stepdown::cpu
