// The rows on the left of a product of 8-bit integers, as IntegerProduct has them.
#pragma once

#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {

// Scratch memory for some rows, which IntegerKernels::prepare_row fills.
class IntegerRowMemory {
 public:
  IntegerRowMemory() = default;
  // `row_bytes` is the depth, rounded up to whole cache lines at least.
  IntegerRowMemory(Compiler& compiler, Operands& operands, Size rows, Size row_bytes)
      : row_bytes_(row_bytes),
        terms_(operands.add<std::int8_t>(compiler.scratch(rows * row_bytes))),
        wide_terms_(operands.add<std::int16_t>(compiler.scratch(2 * rows * row_bytes))),
        outliers_(operands.add<std::int32_t>(compiler.scratch(rows * row_bytes))) {}

  [[nodiscard]] IntegerRow room_for(Addresses at, Size row) const {
    const Size first_term = row * row_bytes_;
    return {.terms = terms_(at, first_term),
            .even_terms = wide_terms_(at, first_term),
            .odd_terms = wide_terms_(at, first_term + row_bytes_ / 2),
            .outliers = outliers_(at, first_term / kTermsPerWord)};
  }

 private:
  Size row_bytes_ = 0;
  Operand<std::int8_t> terms_;
  Operand<std::int16_t> wide_terms_;
  Operand<std::int32_t> outliers_;
};

}  // namespace stepdown::cpu
