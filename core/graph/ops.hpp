// What the core knows about each op of stepdown/ops.h.
#pragma once

#include <stepdown/plugin/graph.hpp>

#include "core/graph/tensor.hpp"

namespace stepdown::core {

using plugin::Attribute;
using plugin::Attributes;
using plugin::Op;

// A node before its output is known.
struct Signature {
  std::span<const TensorType* const> inputs;
  const Attributes& attributes;
  // What only the caller can know: the type of a Cast, the shape of a Reshape, Slice or Expand.
  const TensorType& wanted;

  [[nodiscard]] const TensorType& operator[](std::size_t index) const { return *inputs[index]; }
};

enum class OpClass {
  kCheap,
  kComposite,  // Cheap too, and has parts: see composites.hpp.
  kHeavy,      // Worth a copy to another memory domain.
};

struct OpInfo {
  Op op;
  std::string_view name;
  std::string_view kinds;  // Of the first input's type, as in TypeInfo::kind.
  TensorType (*rule)(const Signature&);
  OpClass op_class = OpClass::kCheap;
};

std::span<const OpInfo> all_ops();
const OpInfo& op_info(Op op);

// As in ops.h, without the prefix: "STRIDES".
std::string_view attribute_name(stepdown_attribute_id id);

// The type of a node's output. Throws if the node breaks the op's rules.
TensorType infer(Op op, const Signature& signature);

Shape broadcast_shapes(const Shape& a, const Shape& b);

// How many input elements a window of `kernel` taps spans.
constexpr std::int64_t window_extent(std::int64_t kernel, std::int64_t dilation) {
  return (kernel - 1) * dilation + 1;
}

}  // namespace stepdown::core
