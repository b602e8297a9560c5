// Quantised layers on oneDNN's integer convolutions. Zero points and scales can change with each
// run, so they are applied to the raw sums afterwards.

#include <cstring>

#include "common/axes.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::onednn {
namespace {

using dnnl::memory;
using own::Data;
using plugin::Node;
using vector::Quantisation;
using vector::Rescaling;
using vector::Size;

#include "plugins/cpu/kernels/integers-inl.hpp"

vector::IntegerKernels integer_kernels(const Compiler& compiler) {
  return compiler.kernels() != nullptr ? compiler.kernels()->integers
                                       : vector::IntegerKernels{quantize, dequantize, rescale};
}

// Of each output channel's weights, which are [outer, channels, inner].
Repacking summing(const plugin::AxisSplit& w) {
  return {"sums",
          {w.outer, w.size, w.inner},
          w.size * sizeof(float),
          [w](const float* plain, float* packed) {
            std::vector<Size> sums(w.size);
            const auto* next = reinterpret_cast<const std::int8_t*>(plain);
            for (Size outer = 0; outer < w.outer; ++outer) {
              for (Size& sum : sums) {
                sum = std::accumulate(next, next + w.inner, sum);
                next += w.inner;
              }
            }
            std::ranges::transform(sums, packed, [](Size sum) { return static_cast<float>(sum); });
          }};
}

// With its channels last, and its padding filled with the zero point.
View padded(Compiler& compiler, const Node& node, Window& window) {
  Shape shape = node.inputs[0].shape;
  Shape starts(shape.size(), 0);
  for (std::size_t i = 0; i < window.before.size(); ++i) {
    starts[i + 2] = std::exchange(window.before[i], 0);
    shape[i + 2] += starts[i + 2] + std::exchange(window.after[i], 0);
  }
  if (shape == node.inputs[0].shape)
    return compiler.view(node.inputs[0], Layout::channels_last(shape));
  View whole = compiler.allocate(STEPDOWN_UINT8, Layout::channels_last(shape));
  compiler.add_kernel("fill", {whole.place, compiler.view(node.inputs[2]).place},
                      [count = element_count(shape)](Data data, dnnl::stream& /*stream*/) {
                        std::fill_n(data[0], count, *data[1]);
                      });
  compiler.copy(compiler.strided(node.inputs[0]), whole.part(starts, node.inputs[0].shape));
  return whole;
}

// The raw sums, as floats with their channels last.
void add_sums(Compiler& compiler, const Node& node, Place result) {
  const bool is_dense = node.op == STEPDOWN_OP_QUANTIZED_MATMUL;
  Window window = is_dense ? Window::pointwise(2) : Window::of(node);
  const View x = is_dense ? compiler.view(node.inputs[0], Layout::row_major(node.inputs[0].shape))
                          : padded(compiler, node, window);
  const Shape& w = node.inputs[1].shape;
  const auto image = [&](const Shape& shape) {
    return Layout::channels_last(
        is_dense ? Shape{1, shape.back(), element_count(shape) / shape.back(), 1} : shape);
  };
  const Layout weights =
      is_dense ? Layout{{w[1], w[0], 1, 1}, {1, w[1], 1, 1}} : convolution_weights(node);
  const Desc source(image(x.shape()).shape, memory::data_type::u8, image(x.shape()).strides);
  const Desc destination = image(node.output.shape).desc();
  // Without VNNI, the sums of pairs saturate at 16 bits. Those of half of each weight can't.
  const bool is_whole = has_exact_integer_products();
  for (const auto part : is_whole ? std::vector{Reordering::kWhole}
                                  : std::vector{Reordering::kLowerHalf, Reordering::kUpperHalf}) {
    const Description description = compiler.library().convolution(
        false, source, Desc(weights.shape, memory::data_type::s8, Tag::any), Desc(), destination,
        window, {part == Reordering::kUpperHalf});
    const Desc packed = description.weights_desc(0);
    const Place place = compiler.packed(
        node.inputs[1],
        Reordering{Desc(weights.shape, memory::data_type::s8, weights.strides), packed, part});
    compiler.add_primitive(description, {{DNNL_ARG_SRC, source, x.place},
                                         {DNNL_ARG_WEIGHTS, packed, place},
                                         {DNNL_ARG_DST, destination, result}});
  }
}

}  // namespace

View lower_quantisation(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  View x = compiler.strided(node.inputs[0]);
  if (!x.layout.is_dense()) x = compiler.converted(x, Layout::row_major(x.shape()));
  View y = compiler.allocate(node.output.type, x.layout);
  const bool to_bytes = node.op == STEPDOWN_OP_QUANTIZE;
  auto kernel = [=, kernels = integer_kernels(compiler), count = node.output.count(),
                 is_signed = node.inputs[2].type == STEPDOWN_INT8](Data data,
                                                                   dnnl::stream& /*stream*/) {
    const int zero = std::to_integer<int>(*data[3]);
    const Quantisation how{*reinterpret_cast<const float*>(data[2]),
                           is_signed && zero > 127 ? zero - 256 : zero, is_signed};
    auto* bytes = reinterpret_cast<std::uint8_t*>(data[to_bytes ? 0 : 1]);
    auto* reals = reinterpret_cast<float*>(data[to_bytes ? 1 : 0]);
    parallel_for(count, 1, [&](Size begin, Size end) {
      to_bytes ? kernels.quantize(reals + begin, bytes + begin, end - begin, how)
               : kernels.dequantize(bytes + begin, reals + begin, end - begin, how);
    });
  };
  compiler.add_kernel(
      to_bytes ? "quantize" : "dequantize",
      {y.place, x.place, compiler.view(node.inputs[1]).place, compiler.view(node.inputs[2]).place},
      kernel);
  return y;
}

View lower_quantised_layer(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const bool is_dense = node.op == STEPDOWN_OP_QUANTIZED_MATMUL;
  const auto layout = is_dense ? Layout::row_major : Layout::channels_last;
  View result = compiler.allocate(STEPDOWN_FLOAT32, layout(node.output.shape));
  add_sums(compiler, node, result.place);

  const plugin::AxisSplit weights(node.inputs[1].shape, is_dense ? 1 : 0);
  own::Places places;
  places.add(compiler.view(node.inputs[2]).place);
  const auto y = places.add(result.place);
  const auto sums = places.add(compiler.packed(node.inputs[1], summing(weights)));
  const auto scale = places.add(compiler, &node.inputs[3]);
  const auto bias = places.add(compiler, &node.inputs[4]);
  const auto residual = places.add(compiler, group.residual, layout);
  const auto apply = group.activation ? compiler.kernels()->apply : nullptr;
  auto kernel = [=, kernels = integer_kernels(compiler), function = own::function_of(group),
                 rows = node.output.count() / weights.size](Data data, dnnl::stream& /*stream*/) {
    const Rescaling how{weights.size, static_cast<float>(std::to_integer<int>(*data[0])),
                        sums(data), scale(data), bias(data)};
    parallel_for(rows, 2 * how.count, [&](Size begin, Size end) {
      for (Size at = begin * how.count; at < end * how.count; at += how.count) {
        kernels.rescale(how, y(data) + at, own::past(residual(data), at));
        if (apply != nullptr) apply(function, y(data) + at, y(data) + at, how.count);
      }
    });
  };
  compiler.add_kernel("rescale", places.all, kernel);
  return result;
}

}  // namespace stepdown::onednn
