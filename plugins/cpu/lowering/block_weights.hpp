// A matrix that is quantised in blocks, packed into the strips of kernels/blocks.hpp. A product and
// a gather that read the same constants share them.
#pragma once

#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {

class BlockWeights {
 public:
  // Of a node of either op.
  BlockWeights(Compiler& compiler, const plugin::Node& node, Operands& operands);

  [[nodiscard]] Size strip_count() const { return strip_count_; }
  // Without its addresses.
  [[nodiscard]] const BlockStrips& geometry() const { return geometry_; }
  [[nodiscard]] BlockStrips strips(Addresses at) const;

 private:
  BlockStrips geometry_;
  Size strip_count_;
  Operand<const std::uint8_t> numbers_;
  Operand<const std::byte> scales_;
  Operand<const float> zeros_;
};

}  // namespace stepdown::cpu
