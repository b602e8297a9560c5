// The ops that only training needs.

#include "common/axes.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::onednn {

using own::Data;
using plugin::Node;
using vector::Size;

View lower_gather_gradient(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const plugin::Value& picks = node.inputs[1];
  const View indices = compiler.converted(compiler.converted(compiler.view(picks), STEPDOWN_INT64),
                                          Layout::row_major(picks.shape));
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));
  own::Places places;
  places.add(indices.place);
  const auto gradient = places.add(compiler, node.inputs.data());
  const auto y = places.add(result.place);
  auto kernel = [=, x = plugin::AxisSplit(node.output.shape, node.attributes.axis()),
                 count = picks.count()](Data data, dnnl::stream& /*stream*/) {
    parallel_for(x.outer * x.size * x.inner, 1,
                 [&](Size begin, Size end) { std::fill(y(data) + begin, y(data) + end, 0.0F); });
    for (Size i = 0; i < x.outer * count; ++i) {
      const Size index = reinterpret_cast<const Size*>(data[0])[i % count];
      if (index < -x.size || index >= x.size) continue;
      float* row = y(data) + (i / count * x.size + (index < 0 ? index + x.size : index)) * x.inner;
      std::transform(row, row + x.inner, gradient(data) + i * x.inner, row, std::plus());
    }
  };
  compiler.add_kernel("gather gradient", places.all, kernel);
  return result;
}

View lower_weight_gradient(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const View gradient = compiler.view(node.inputs[0], Layout::channels_last(node.inputs[0].shape));
  const View x = compiler.view(node.inputs[1], Layout::channels_last(node.inputs[1].shape));
  const Layout plain = convolution_weights(node);
  const Description description = compiler.library().weight_gradient(
      x.layout.desc(), floats(plain.shape, Tag::any), gradient.layout.desc(), Window::of(node));
  const Desc packed = description.diff_weights_desc(0);
  const Place sums = compiler.floats(static_cast<Size>(packed.get_size() / sizeof(float)));
  compiler.add_primitive(description, {{DNNL_ARG_SRC, x.layout.desc(), x.place},
                                       {DNNL_ARG_DIFF_DST, gradient.layout.desc(), gradient.place},
                                       {DNNL_ARG_DIFF_WEIGHTS, packed, sums}});
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));
  compiler.add_primitive(
      compiler.library().reorder(packed, plain.desc()),
      {{DNNL_ARG_FROM, packed, sums}, {DNNL_ARG_TO, plain.desc(), result.place}});
  return result;
}

View lower_pool_gradient(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(node.output.shape));
  own::Places places;
  const auto gradient = places.add(compiler, node.inputs.data(), Layout::channels_last);
  const auto x = places.add(compiler, &node.inputs[1], Layout::channels_last);
  const auto y = places.add(result.place);
  auto kernel = [=, &kernels = *compiler.kernels(), in = own::Image(node.output.shape),
                 out = own::Image(node.inputs[0].shape),
                 window =
                     own::window_of(Window::of(node), node.attributes.list(STEPDOWN_ATTR_KERNEL))](
                    Data data, dnnl::stream& /*stream*/) {
    parallel_for(in.batch, 4 * in.floats(), [&](Size begin, Size end) {
      for (Size image = begin; image < end; ++image) {
        float* sums = y(data) + image * in.floats();
        std::fill_n(sums, in.floats(), 0.0F);
        for (Size row = 0; row < out.height; ++row) {
          kernels.unpool(
              {vector::PoolRow::kMax, x(data) + image * in.floats(), in.height, in.width,
               in.channels, window, row,
               gradient(data) + image * out.floats() + row * out.width * out.channels, out.width},
              sums);
        }
      }
    });
  };
  compiler.add_kernel("pool gradient", places.all, kernel);
  return result;
}

}  // namespace stepdown::onednn
