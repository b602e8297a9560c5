// Quantised layers on oneDNN's integer convolutions. Zero points and scales can change with each
// run, so they are applied to the raw sums afterwards.

#include <algorithm>
#include <numeric>

#include "common/axes.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/onednn/lowering.hpp"
#include "plugins/onednn/pieces.hpp"

namespace stepdown::onednn {
namespace {

using dnnl::memory;
using plugin::Node;

// ---- Weights ----

// The sum of each output channel's weights, which are [outer, channels, inner].
cpu::Packing weight_sums(const plugin::AxisSplit& split) {
  const auto pack = [split](const void* plain, void* packed) {
    std::vector<Size> sums(split.size);
    const auto* next = static_cast<const std::int8_t*>(plain);
    for (Size outer = 0; outer < split.outer; ++outer) {
      for (Size& sum : sums) {
        sum = std::accumulate(next, next + split.inner, sum);
        next += split.inner;
      }
    }
    std::ranges::transform(sums, static_cast<float*>(packed),
                           [](Size sum) { return static_cast<float>(sum); });
  };
  return {.name = "sums",
          .sizes = {split.outer, split.size, split.inner},
          .bytes = split.size * sizeof(float),
          .pack = pack};
}

// Without VNNI, oneDNN adds pairs of products in 16 bits, which can saturate. With half of each
// weight they can't, so there the layer is run twice, and the halves' sums are added.
enum class WeightPart { kWhole, kLowerHalf, kUpperHalf };

cpu::Packing of_part(cpu::Packing packing, WeightPart part, Size count) {
  if (part == WeightPart::kWhole) return packing;
  packing.name += part == WeightPart::kLowerHalf ? " lower half" : " upper half";
  packing.pack = [=, pack = std::move(packing.pack)](const void* plain, void* packed) {
    const auto* weights = static_cast<const std::int8_t*>(plain);
    std::vector<std::int8_t> halves(weights, weights + count);
    for (std::int8_t& weight : halves) {
      const int lower = weight / 2;
      weight = static_cast<std::int8_t>(part == WeightPart::kLowerHalf ? lower : weight - lower);
    }
    pack(halves.data(), packed);
  };
  return packing;
}

// For a packing that reads from one of the weights on.
cpu::Packing starting_at(cpu::Packing packing, Size first) {
  packing.sizes.push_back(first);
  packing.pack = [first, pack = std::move(packing.pack)](const void* plain, void* packed) {
    pack(static_cast<const std::int8_t*>(plain) + first, packed);
  };
  return packing;
}

// ---- The raw sums, which are stored as floats ----

// Some or all of a layer's output channels. The convolution has no padding.
struct IntegerLayer {
  Convolution convolution;
  Layout weights;
  Size first_weight = 0;
};

Piece raw_sums(Compiler& compiler, const plugin::Value& weights, const IntegerLayer& layer) {
  const auto& [input, output, window, is_transposed] = layer.convolution;
  const Desc source(input.shape(), memory::data_type::u8, input.layout.strides);
  const Desc plain_weights(layer.weights.shape, memory::data_type::s8, layer.weights.strides);
  const Desc any_weights(layer.weights.shape, memory::data_type::s8, Tag::any);
  const Desc destination = desc_of(output.layout);
  const std::vector parts = has_exact_integer_products()
                                ? std::vector{WeightPart::kWhole}
                                : std::vector{WeightPart::kLowerHalf, WeightPart::kUpperHalf};
  Piece calls;
  for (const WeightPart part : parts) {
    const Description description =
        compiler.library().convolution(is_transposed, source, any_weights, Desc(), destination,
                                       window, /*adds=*/part == WeightPart::kUpperHalf);
    const Desc packed = description.weights_desc(0);
    const cpu::Packing reordering =
        starting_at(compiler.reordering(plain_weights, packed), layer.first_weight);
    const Place place = compiler.packed(weights, of_part(reordering, part, weights.count()));
    calls.push_back({description,
                     {{DNNL_ARG_SRC, source, input.place},
                      {DNNL_ARG_WEIGHTS, packed, place},
                      {DNNL_ARG_DST, destination, output.place}}});
  }
  return calls;
}

void add_sums_by_pixels(Compiler& compiler, const Node& node, const IntegerLayer& layer) {
  std::vector<Piece> pieces;
  for (const Convolution& part : cut_convolution(layer.convolution, count_pieces(compiler, node)))
    pieces.push_back(raw_sums(compiler, node.inputs[1], {part, layer.weights}));
  compiler.add_pieces(pieces);
}

// With few rows, the time goes on reading the weights, so each thread should read only some.
void add_sums_by_columns(Compiler& compiler, const Node& node, const IntegerLayer& layer) {
  constexpr Size kColumnUnit = 64;
  const View& result = layer.convolution.output;
  const std::vector<cpu::Range> runs =
      cut_evenly(result.shape()[1], compiler.threads(), kColumnUnit);
  std::vector<Piece> pieces;
  std::vector<View> sums;  // oneDNN wants them dense.
  for (const cpu::Range columns : runs) {
    const Shape shape = part_along(result, 1, columns).shape();
    sums.push_back(compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(shape)));
    IntegerLayer part = layer;
    part.convolution.output = sums.back();
    part.weights.shape[0] = columns.size();
    part.first_weight = columns.begin * layer.weights.strides[0];
    pieces.push_back(raw_sums(compiler, node.inputs[1], part));
  }
  compiler.add_pieces(pieces);
  for (std::size_t i = 0; i < runs.size(); ++i)
    compiler.copy(sums[i], part_along(result, 1, runs[i]));
}

// A dense layer is a 1x1 convolution over a line of pixels.
void add_dense_sums(Compiler& compiler, const Node& node, const View& result) {
  constexpr Size kFewRows = 4;
  const Size depth = node.inputs[1].shape[0];
  const Size columns = node.inputs[1].shape[1];
  const Size rows = node.output.count() / columns;
  const View x = compiler.row_major(node.inputs[0]);
  const IntegerLayer layer{
      .convolution = {x.with(Layout::channels_last({1, depth, rows, 1})),
                      result.with(Layout::channels_last({1, columns, rows, 1})),
                      Window::plain({1, 1})},
      .weights = {.shape = {columns, depth, 1, 1}, .strides = {1, columns, 1, 1}}};
  const bool has_many_weights = depth * columns >= cpu::kL2Bytes / 2;
  if (rows <= kFewRows && has_many_weights && compiler.threads() > 1) {
    add_sums_by_columns(compiler, node, layer);
  } else {
    add_sums_by_pixels(compiler, node, layer);
  }
}

// oneDNN would pad with the integer 0, but the real number 0 is the zero point.
View padded_with_zero_point(Compiler& compiler, const Node& node, const Window& window) {
  const plugin::Value& input = node.inputs[0];
  Shape shape = input.shape;
  Shape starts(shape.size(), 0);
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    starts[axis + 2] = window.pads_before[axis];
    shape[axis + 2] += window.pads_before[axis] + window.pads_after[axis];
  }
  if (shape == input.shape) return compiler.channels_last(input);

  View padded = compiler.allocate(STEPDOWN_UINT8, Layout::channels_last(shape));
  cpu::Operands operands;
  const auto y = operands.add<std::byte>(padded.place);
  const auto zero_point = operands.add<std::byte>(compiler.view(node.inputs[2]).place);
  const Size count = element_count(shape);
  compiler.add_kernel("fill", operands.places(),
                      [=](cpu::Addresses at) { std::fill_n(y(at), count, *zero_point(at)); });
  compiler.copy(compiler.view(input), padded.part(starts, input.shape));
  return padded;
}

void add_convolution_sums(Compiler& compiler, const Node& node, const View& result) {
  Window window = Window::of(node);
  const View padded = padded_with_zero_point(compiler, node, window);
  std::ranges::fill(window.pads_before, 0);
  std::ranges::fill(window.pads_after, 0);
  add_sums_by_pixels(compiler, node, {{padded, result, window}, convolution_weights(node)});
}

// ---- From the sums to real numbers, in place ----

void add_rescaling(Compiler& compiler, const Group& group, const plugin::AxisSplit& weights,
                   const View& result) {
  const Node& node = *group.head;
  cpu::Operands operands;
  const auto y = operands.add(result.place);
  const auto sums = operands.add(compiler.packed(node.inputs[1], weight_sums(weights)));
  const auto zero_point = operands.add<std::uint8_t>(compiler.view(node.inputs[2]).place);
  const auto scale = operands.add(compiler.row_major(node.inputs[3]).place);
  const auto bias = operands.add(compiler.row_major(node.inputs[4]).place);
  const auto residual = operands.add(cpu::residual_of(compiler, group, result.layout));
  const auto rescale = compiler.functions().rescale;
  const auto activate = group.activation != nullptr ? compiler.functions().activate : nullptr;
  const cpu::Activation activation = cpu::activation_of(group);
  const Size columns = weights.size;
  const Size rows = node.output.count() / columns;
  compiler.add_kernel("rescale", operands.places(), [=](cpu::Addresses at) {
    const cpu::Rescaling how{.columns = columns,
                             .zero_point = static_cast<float>(*zero_point(at)),
                             .weight_sums = sums(at),
                             .scale = scale(at),
                             .bias = bias(at)};
    cpu::parallel_for(rows, 2 * columns, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        float* row = y(at, i * columns);
        rescale(how, row, residual(at, i * columns));
        if (activate != nullptr) activate(activation, row, row, columns);
      }
    });
  });
}

}  // namespace

View lower_quantised_layer(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const plugin::Value& weights = node.inputs[1];
  const Shape& shape = node.output.shape;
  const bool is_dense = node.op == STEPDOWN_OP_QUANTIZED_MATMUL;
  View result = compiler.allocate(
      STEPDOWN_FLOAT32, is_dense ? Layout::row_major(shape) : Layout::channels_last(shape));
  if (is_dense) {
    add_dense_sums(compiler, node, result);
  } else {
    add_convolution_sums(compiler, node, result);
  }
  const std::size_t output_axis = is_dense ? 1 : 0;
  add_rescaling(compiler, group, plugin::AxisSplit(weights.shape, output_axis), result);
  return result;
}

}  // namespace stepdown::onednn
