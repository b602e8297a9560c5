// The matrices of a batched product.
#pragma once

#include "common/axes.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::cpu {

// For each matrix of the result, the one of an operand that broadcasts to it.
class BroadcastMatrices {
 public:
  // `strides` are those of the operand's axes.
  BroadcastMatrices(const Shape& result, const Shape& operand, const Shape& strides)
      : batch_(result.begin(), result.end() - 2),
        strides_(plugin::broadcast_strides(operand, strides, result.size())) {}

  [[nodiscard]] Size count() const { return element_count(batch_); }
  [[nodiscard]] Size offset_for(Size matrix) const { return offset_at(matrix, batch_, strides_); }

 private:
  Shape batch_;
  Shape strides_;
};

}  // namespace stepdown::cpu
