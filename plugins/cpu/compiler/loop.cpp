#include "plugins/cpu/compiler/loop.hpp"

namespace stepdown::onednn {

Loop::Loop(const std::vector<View>& operands) {
  for (std::size_t k = 0; k < operands.size(); ++k) widths_[k] = operands[k].width();
  for (const std::size_t index : operands[0].layout.order()) {
    Axis axis{operands[0].shape()[index], {}};
    if (axis.size == 1) continue;
    bool continues = !outer_.empty();
    for (std::size_t k = 0; k < operands.size(); ++k) {
      axis.strides[k] = operands[k].layout.strides[index];
      continues = continues && outer_.back().strides[k] == axis.strides[k] * axis.size;
    }
    if (continues) {
      axis.size *= outer_.back().size;
      outer_.pop_back();
    }
    outer_.push_back(axis);
  }
  if (!outer_.empty()) {
    inner_ = outer_.back();
    outer_.pop_back();
  }
  for (const Axis& axis : outer_) rows_ *= axis.size;
}

void Loop::run(RowKernel kernel, std::span<std::byte* const> data, Row row) const {
  row.step = inner_.strides;
  // Shares are counted in elements, so that one long row is split too.
  parallel_for(rows_ * inner_.size, 1, [&](std::int64_t begin, std::int64_t end) {
    Row mine = row;
    std::array<std::int64_t, STEPDOWN_MAX_RANK + 1> position{};
    std::array<std::int64_t, kMaxOperands> offsets{};
    const auto move = [&](std::size_t axis, std::int64_t steps) {
      position[axis] += steps;
      for (std::size_t k = 0; k < kMaxOperands; ++k) offsets[k] += steps * outer_[axis].strides[k];
    };
    std::int64_t rest = begin / inner_.size;
    for (std::size_t axis = outer_.size(); axis-- > 0; rest /= outer_[axis].size) {
      move(axis, rest % outer_[axis].size);
    }
    for (std::int64_t skip = begin % inner_.size; begin < end; begin += mine.count, skip = 0) {
      mine.count = std::min(inner_.size - skip, end - begin);
      for (std::size_t k = 0; k < data.size(); ++k) {
        mine.data[k] = data[k] + (offsets[k] + skip * inner_.strides[k]) * widths_[k];
      }
      kernel(mine);
      for (std::size_t axis = outer_.size(); axis-- > 0;) {
        const bool carries = position[axis] + 1 == outer_[axis].size;
        move(axis, carries ? -position[axis] : 1);
        if (!carries) break;
      }
    }
  });
}

Type computed_as(Type type) {
  const TypeInfo info = type_info(type);
  if (info.kind == 'f') return info.bytes == 8 ? STEPDOWN_FLOAT64 : STEPDOWN_FLOAT32;
  if (info.kind == 'i') return STEPDOWN_INT64;
  return info.bytes == 1 ? STEPDOWN_UINT8 : STEPDOWN_UINT64;
}

}  // namespace stepdown::onednn
