#include "plugins/cpu/lowering/block_weights.hpp"

#include <bit>
#include <cstring>

#include "common/blocks.hpp"
#include "common/numbers.hpp"
#include "plugins/cpu/kernels/tuning.hpp"

namespace stepdown::cpu {
namespace {

using plugin::BlockFormat;

// The scales follow their format, which only their values decide.
constexpr Size kScalesHeaderBytes = kCacheLineBytes;

// From 8 numbers of 2 bits, or of 4, in their file's order.
std::uint32_t word_of_eight(std::uint32_t numbers, Size bits) {
  std::uint32_t word = 0;
  for (Size term = 0; term < 8; ++term)
    word |= (numbers >> term * bits & ((1U << bits) - 1)) << BlockStrips::shift_of(term, 4);
  return word;
}

void pack_numbers(const std::uint8_t* plain, const BlockFormat& format, Size lanes, Size words,
                  std::uint32_t* packed) {
  const Size bytes_each = format.row_bytes() / words;
  parallel_for(round_up(format.rows, lanes) / lanes, 8 * words * lanes, [&](Size begin, Size end) {
    for (Size row = begin * lanes; row < end * lanes; ++row) {
      std::uint32_t* lane = packed + row / lanes * words * lanes + row % lanes;
      for (Size word = 0; word < words; ++word) {
        std::uint32_t numbers = 0;
        if (row < format.rows)
          std::memcpy(&numbers, plain + row * format.row_bytes() + word * bytes_each, bytes_each);
        lane[word * lanes] = format.bits == 8 ? numbers : word_of_eight(numbers, format.bits);
      }
    }
  });
}

// From [row][block] to [strip][block][lane].
template <class Stored, class Convert>
void interleave(const float* plain, const BlockFormat& format, Size lanes, Stored* packed,
                Convert convert) {
  for (Size row = 0; row < round_up(format.rows, lanes); ++row) {
    for (Size block = 0; block < format.blocks; ++block) {
      const float value = row < format.rows ? plain[row * format.blocks + block] : 0;
      packed[(row / lanes * format.blocks + block) * lanes + row % lanes] = convert(value);
    }
  }
}

void pack_scales(const float* plain, const BlockFormat& format, Size lanes, std::byte* packed) {
  using Float16 = plugin::SmallFloat<10>;
  const std::span all(plain, static_cast<std::size_t>(format.rows * format.blocks));
  const auto bits_of = [](float scale) { return std::bit_cast<std::uint32_t>(scale); };
  const auto fits_bfloat16 = [&](float scale) { return (bits_of(scale) & 0xffff) == 0; };
  const auto fits_float16 = [](float scale) {
    return plugin::convert<float>(Float16::from(scale)) == scale;
  };

  ScaleFormat chosen = ScaleFormat::kFloat32;
  std::byte* scales = packed + kScalesHeaderBytes;
  if (std::ranges::all_of(all, fits_bfloat16)) {
    chosen = ScaleFormat::kBfloat16;
    interleave(plain, format, lanes, reinterpret_cast<std::uint16_t*>(scales),
               [&](float scale) { return static_cast<std::uint16_t>(bits_of(scale) >> 16); });
  } else if (std::ranges::all_of(all, fits_float16)) {
    chosen = ScaleFormat::kFloat16;
    interleave(plain, format, lanes, reinterpret_cast<Float16*>(scales), Float16::from);
  } else {
    interleave(plain, format, lanes, reinterpret_cast<float*>(scales), std::identity());
  }
  std::memcpy(packed, &chosen, sizeof chosen);
}

}  // namespace

BlockWeights::BlockWeights(Compiler& compiler, const plugin::Node& node, Operands& operands) {
  const BlockFormat format =
      BlockFormat::of(node.inputs[BlockFormat::kPacked].shape, node.attributes);
  const Size lanes = compiler.kernels()->lanes;
  geometry_ = {.bits = std::max<Size>(format.bits, 4),
               .blocks = format.blocks,
               .block = format.block,
               .default_zero = format.default_zero()};
  strip_count_ = ceil_div(format.rows, lanes);

  const Shape sizes{format.bits, format.rows, format.blocks, format.block, lanes};
  const Size words = geometry_.words();
  const Size block_count = strip_count_ * format.blocks * lanes;
  const Packing of_numbers{"block numbers", sizes,
                           strip_count_ * words * lanes * sizeof(std::uint32_t),
                           [=](const void* plain, void* packed) {
                             pack_numbers(static_cast<const std::uint8_t*>(plain), format, lanes,
                                          words, static_cast<std::uint32_t*>(packed));
                           }};
  const Packing of_scales{"block scales", sizes, kScalesHeaderBytes + block_count * sizeof(float),
                          [=](const void* plain, void* packed) {
                            pack_scales(static_cast<const float*>(plain), format, lanes,
                                        static_cast<std::byte*>(packed));
                          }};
  numbers_ = operands.add<const std::uint8_t>(
      compiler.packed(node.inputs[BlockFormat::kPacked], of_numbers));
  scales_ =
      operands.add<const std::byte>(compiler.packed(node.inputs[BlockFormat::kScales], of_scales));
  if (node.inputs.size() <= BlockFormat::kZeros) return;
  const Packing of_zeros =
      float_packing("block zeros", sizes, block_count, [=](const float* plain, float* packed) {
        interleave(plain, format, lanes, packed, std::identity());
      });
  zeros_ = operands.add<const float>(compiler.packed(node.inputs[BlockFormat::kZeros], of_zeros));
}

BlockStrips BlockWeights::strips(Addresses at) const {
  BlockStrips strips = geometry_;
  strips.numbers = numbers_(at);
  strips.scales = scales_(at, kScalesHeaderBytes);
  std::memcpy(&strips.scale_format, scales_(at), sizeof strips.scale_format);
  strips.zeros = zeros_(at);
  return strips;
}

}  // namespace stepdown::cpu
