#include "core/graph/blocks.hpp"

#include "core/base/errors.hpp"
#include "core/graph/algebra.hpp"
#include "core/graph/passes/decompositions.hpp"

namespace stepdown::core {
namespace {

std::vector<Value> inputs_with(Value first, const BlockMatrix& matrix) {
  std::vector<Value> inputs{first, matrix.packed, matrix.scales};
  if (matrix.zeros) inputs.push_back(matrix.zeros);
  return inputs;
}

BlockMatrix matrix_among(const std::vector<Value>& inputs, const Attributes& attributes) {
  const bool has_zeros = inputs.size() > BlockFormat::kZeros;
  return {inputs[BlockFormat::kPacked], inputs[BlockFormat::kScales],
          has_zeros ? inputs[BlockFormat::kZeros] : Value(),
          attributes.integer(STEPDOWN_ATTR_BITS)};
}

// [..., length], in float32 at least. The matrix may have any axes in the place of its rows.
Value dequantised(const BlockMatrix& matrix, std::int64_t length) {
  const auto for_each_number = [](Value x) { return unsqueezed(widened(x), x.rank()); };
  const Value scales = for_each_number(matrix.scales);
  const Value zeros =
      matrix.zeros ? for_each_number(matrix.zeros) : scalar_like(scales, 1 << (matrix.bits - 1));
  const Value blocks = (cast(unpacked(matrix.packed, matrix.bits), scales.type()) - zeros) * scales;
  Shape shape = matrix.scales.shape();
  shape.back() *= blocks.shape().back();
  return slice_axis(reshape(blocks, shape), shape.size() - 1, 0, length);
}

Value block_gather_parts(Value whole, const std::vector<Value>& inputs,
                         const Attributes& attributes) {
  BlockMatrix picked = matrix_among(inputs, attributes);
  for (Value* each : {&picked.packed, &picked.scales, &picked.zeros}) {
    if (*each) *each = gather(*each, inputs[0], 0);
  }
  return cast(dequantised(picked, whole.shape().back()), whole.type());
}

}  // namespace

Value block_matmul(Value x, const BlockMatrix& matrix, bool may_round_input) {
  return x.builder().emit(STEPDOWN_OP_BLOCK_MATMUL, inputs_with(x, matrix),
                          {{STEPDOWN_ATTR_BITS, {matrix.bits}},
                           {STEPDOWN_ATTR_ROUND_INPUT, {may_round_input ? 1 : 0}}});
}

Value block_gather(Value indices, const BlockMatrix& matrix, std::int64_t row_length) {
  return indices.builder().emit(STEPDOWN_OP_BLOCK_GATHER, inputs_with(indices, matrix),
                                {{STEPDOWN_ATTR_BITS, {matrix.bits}}},
                                {matrix.scales.type(), {row_length}});
}

Value unpacked(Value bytes, std::int64_t bits) {
  if (bits == 8) return bytes;
  Shape place_values;
  for (std::int64_t shift = 0; shift < 8; shift += bits) place_values.push_back(1 << shift);
  const Value divisors =
      bytes.builder().constant(Tensor::of({STEPDOWN_UINT8, {8 / bits}}, place_values));
  const Value shifted = unsqueezed(bytes, bytes.rank()) / divisors;
  Shape shape = bytes.shape();
  shape.back() *= 8 / bits;
  return reshape(apply(STEPDOWN_OP_REMAINDER, shifted, scalar_like(bytes, 1 << bits)), shape);
}

TensorType block_matmul_type(const Signature& in) {
  check_same_type({std::array{&in[0], &in[BlockFormat::kScales]}, in.attributes, in.wanted});
  TensorType out = in[0];
  out.shape.back() = in[BlockFormat::kPacked].shape[0];
  return out;
}

TensorType block_gather_type(const Signature& in) {
  if (in[0].type != STEPDOWN_INT32 && in[0].type != STEPDOWN_INT64)
    fail_invalid("The indices have the wrong type.", in[0].text(), "int32 or int64");
  TensorType out{in[BlockFormat::kScales].type, in[0].shape};
  out.shape.push_back(in.wanted.shape.back());
  return out;
}

// A constant matrix folds into plain weights, which are no longer packed.
Value decompose_block_matmul(Value value) {
  std::vector<Value> inputs;
  for (std::size_t i = 0; i < value.input_count(); ++i) inputs.push_back(value.input(i));
  const Value x = inputs[0];
  const BlockMatrix matrix = matrix_among(inputs, value.attributes());
  const Value weights = cast(dequantised(matrix, x.size(x.rank() - 1)), x.type());
  if (x.rank() > 1) return matmul(x, weights, false, true);
  return reshape(matmul(unsqueezed(x, 0), weights, false, true), value.shape());
}

Value decompose_block_gather(Value value) {
  return decompose_repeatably(value, block_gather_parts);
}

}  // namespace stepdown::core
