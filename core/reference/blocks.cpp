// The ops on matrices that are quantised in blocks. They expand one row at a time.

#include "common/blocks.hpp"

#include <numeric>

#include <stepdown/plugin/failure.hpp>

#include "core/reference/kernel.hpp"

namespace stepdown::core::reference {
namespace {

using plugin::BlockFormat;

BlockFormat format_of(const Call& call) {
  return BlockFormat::of(call.inputs[BlockFormat::kPacked].shape(), call.attributes);
}

void dequantise_row(const Call& call, std::int64_t row, std::span<double> numbers) {
  const BlockFormat format = format_of(call);
  const bool has_zeros = call.inputs.size() > BlockFormat::kZeros;
  const auto* packed =
      reinterpret_cast<const std::uint8_t*>(call.inputs[BlockFormat::kPacked].data);
  const Reader<double> scales(call.inputs[BlockFormat::kScales]);
  const Reader<double> zeros(call.inputs.back());
  for (std::int64_t block = 0; block < format.blocks; ++block) {
    const double scale = scales[row * format.blocks + block];
    const double zero = has_zeros ? zeros[row * format.blocks + block] : format.default_zero();
    const std::int64_t end = std::min((block + 1) * format.block, std::ssize(numbers));
    for (std::int64_t i = block * format.block; i < end; ++i)
      numbers[i] = (format.number(packed, row, i) - zero) * scale;
  }
}

}  // namespace

void multiply_blocks(const Call& call) {
  const Operand& input = call.inputs[0];
  const std::int64_t depth = input.shape().back();
  const std::int64_t columns = call.type.shape.back();
  const std::vector<double> x =
      Tensor::borrowing(input.type, const_cast<std::byte*>(input.data)).reals();
  const Writer<double> y(call);
  std::vector<double> weights(static_cast<std::size_t>(depth));
  for (std::int64_t column = 0; column < columns; ++column) {
    dequantise_row(call, column, weights);
    for (std::int64_t row = 0; row < call.type.count() / columns; ++row) {
      y.set(row * columns + column,
            std::inner_product(weights.begin(), weights.end(), x.begin() + row * depth, 0.0));
    }
  }
}

void gather_blocks(const Call& call) {
  const Reader<std::int64_t> indices(call.inputs[0]);
  const std::int64_t rows = format_of(call).rows;
  const std::int64_t length = call.type.shape.back();
  const Writer<double> y(call);
  std::vector<double> numbers(static_cast<std::size_t>(length));
  for (std::int64_t pick = 0; pick < call.inputs[0].type.count(); ++pick) {
    const std::int64_t index = indices[pick];
    if (index < -rows || index >= rows) throw plugin::index_out_of_range(index, rows, call.node);
    dequantise_row(call, index < 0 ? index + rows : index, numbers);
    for (std::int64_t i = 0; i < length; ++i) y.set(pick * length + i, numbers[i]);
  }
}

}  // namespace stepdown::core::reference
