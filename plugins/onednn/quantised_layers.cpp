// Quantised layers on oneDNN's integer convolutions. Zero points and scales can change with each
// run, so they are applied to the raw sums afterwards.

#include <algorithm>
#include <numeric>

#include "common/axes.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/onednn/lowering.hpp"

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

// ---- The raw sums ----

// A layer as a convolution with no padding, between tensors whose channels are last.
struct IntegerConvolution {
  Place input;
  Shape input_shape;
  Layout weights;
  Shape result_shape;
  Window window;
};

// A dense layer is a 1x1 convolution over a line of pixels.
IntegerConvolution from_dense_layer(Compiler& compiler, const Node& node) {
  const Size depth = node.inputs[1].shape[0];
  const Size columns = node.inputs[1].shape[1];
  const Size rows = node.output.count() / columns;
  return {.input = compiler.row_major(node.inputs[0]).place,
          .input_shape = {1, depth, rows, 1},
          .weights = {.shape = {columns, depth, 1, 1}, .strides = {1, columns, 1, 1}},
          .result_shape = {1, columns, rows, 1},
          .window = Window::plain({1, 1})};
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
  compiler.copy(compiler.strided(input), padded.part(starts, input.shape));
  return padded;
}

IntegerConvolution from_convolution(Compiler& compiler, const Node& node) {
  Window window = Window::of(node);
  const View padded = padded_with_zero_point(compiler, node, window);
  std::ranges::fill(window.pads_before, 0);
  std::ranges::fill(window.pads_after, 0);
  return {.input = padded.place,
          .input_shape = padded.shape(),
          .weights = convolution_weights(node),
          .result_shape = node.output.shape,
          .window = window};
}

// They are stored as floats.
void add_raw_sums(Compiler& compiler, const IntegerConvolution& layer, const plugin::Value& weights,
                  Place result) {
  const Desc source(layer.input_shape, memory::data_type::u8,
                    Layout::channels_last(layer.input_shape).strides);
  const Desc plain_weights(layer.weights.shape, memory::data_type::s8, layer.weights.strides);
  const Desc any_weights(layer.weights.shape, memory::data_type::s8, Tag::any);
  const Desc destination = desc_of(Layout::channels_last(layer.result_shape));
  const std::vector parts = has_exact_integer_products()
                                ? std::vector{WeightPart::kWhole}
                                : std::vector{WeightPart::kLowerHalf, WeightPart::kUpperHalf};
  for (const WeightPart part : parts) {
    const PostOps post{.add_destination = part == WeightPart::kUpperHalf};
    const Description description = compiler.library().convolution(
        false, source, any_weights, Desc(), destination, layer.window, post);
    const Desc packed = description.weights_desc(0);
    const cpu::Packing packing =
        of_part(compiler.reordering(plain_weights, packed), part, weights.count());
    compiler.add_primitive(description,
                           {{DNNL_ARG_SRC, source, layer.input},
                            {DNNL_ARG_WEIGHTS, packed, compiler.packed(weights, packing)},
                            {DNNL_ARG_DST, destination, result}});
  }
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
  const auto rescale = cpu::integer_kernels(compiler).rescale;
  const auto activate = group.activation != nullptr ? compiler.kernels()->activate : nullptr;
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
  const IntegerConvolution layer =
      is_dense ? from_dense_layer(compiler, node) : from_convolution(compiler, node);
  add_raw_sums(compiler, layer, weights, result.place);
  const std::size_t output_axis = is_dense ? 1 : 0;
  add_rescaling(compiler, group, plugin::AxisSplit(weights.shape, output_axis), result);
  return result;
}

}  // namespace stepdown::onednn
