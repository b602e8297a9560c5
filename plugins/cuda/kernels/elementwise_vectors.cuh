// The chains of elementwise.cuh for tensors of float32 or a 16-bit float, whose result lies in
// whole vectors. A thread finds its place and chooses each op once for a vector, not once for each
// element, and counts in 32 bits.
#pragma once

#include "plugins/cuda/kernels/elementwise.cuh"
#include "plugins/cuda/kernels/vectors.cuh"

namespace stepdown::cuda {
namespace {

template <class Stored>
using Lanes = Floats<kVectorLength<Stored>>;

template <class Stored>
__device__ __forceinline__ Lanes<Stored> load_operand(const Operand& from, int first) {
  const auto* data = static_cast<const Stored*>(from.at.data);
  if (data == nullptr) return Lanes<Stored>::filled_with(static_cast<float>(from.value));
  if (from.access == Operand::kVector) return Lanes<Stored>::load(data + from.index(first));
  if (from.access == Operand::kOneElement)
    return Lanes<Stored>::filled_with(convert<float>(data[from.index(first)]));
  Lanes<Stored> lanes;
  lanes.each([&](int i) { lanes.x[i] = convert<float>(data[from.index(first + i)]); });
  return lanes;
}

// erfc keeps the digits of results near 0, which float16 can't hold. erf takes half as long.
template <class Stored>
__device__ __forceinline__ float gelu(float x) {
  constexpr float kSqrtHalf = 0.70710678F;
  if constexpr (!std::is_same_v<Stored, __half>) return x / 2 * std::erfc(x * -kSqrtHalf);
  return x / 2 * (1 + std::erf(x * kSqrtHalf));
}

template <class Stored>
__device__ __forceinline__ void perform_on_vector(const Elementwise& p, const Instruction& step,
                                                  int first, Lanes<Stored>& lanes) {
  const Lanes<Stored> other = step.operand >= 0
                                  ? load_operand<Stored>(p.operands[step.operand], first)
                                  : Lanes<Stored>::filled_with(static_cast<float>(step.alpha));
  const auto beta = static_cast<float>(step.beta);
  const auto map = [&](auto function) {
    lanes.each([&](int i) { lanes.x[i] = function(lanes.x[i], other.x[i]); });
  };
  switch (step.op) {
    case STEPDOWN_OP_ADD: return map([](float x, float y) { return x + y; });
    case STEPDOWN_OP_MUL: return map([](float x, float y) { return x * y; });
    case STEPDOWN_OP_RELU: return map([](float x, float) { return x < 0 ? 0 : x; });
    case STEPDOWN_OP_CLIP: return map([&](float x, float least) { return clip(x, least, beta); });
    case STEPDOWN_OP_GELU: return map([](float x, float) { return gelu<Stored>(x); });
    case STEPDOWN_OP_SWISH: return map([](float x, float) { return x * sigmoid(x); });
    default:
      return map([&](float x, float y) {
        return apply(step.op, step.swapped ? y : x, step.swapped ? x : y, beta);
      });
  }
}

template <class Stored>
__device__ __forceinline__ void elementwise_vectors(const Elementwise& p) {
  constexpr int kLength = kVectorLength<Stored>;
  const Operand& source = p.operands[0];
  for_each(p.count / kLength, [&](Index vector) {
    const int first = static_cast<int>(vector) * kLength;
    Stored* result = static_cast<Stored*>(p.result.at.data) + p.result.index(first);
    // A copy keeps the bits, which may be those of another type.
    if (p.instruction_count == 0) {
      const Stored* from = static_cast<const Stored*>(source.at.data) + source.index(first);
      return Vector<Stored, kLength>::load(from).store(result);
    }
    Lanes<Stored> lanes = load_operand<Stored>(source, first);
    STEPDOWN_ROLLED
    for (int step = 0; step < p.instruction_count; ++step)
      perform_on_vector<Stored>(p, p.instructions[step], first, lanes);
    lanes.store(result);
  });
}

}  // namespace
}  // namespace stepdown::cuda
