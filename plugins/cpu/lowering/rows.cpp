// Ops that pass over memory once.

#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::onednn::own {

View pooling(Compiler& compiler, const Node& node, vector::PoolRow::Kind kind, const Shape& kernel,
             const Window& window) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(node.output.shape));
  Places places;
  const Places::Slot x = places.add(compiler, node.inputs.data(), Layout::channels_last);
  const Places::Slot y = places.add(result.place);
  compiler.add_kernel(
      "pool", places.all,
      [=, &kernels = *compiler.kernels(), in = Image(node.inputs[0].shape),
       out = Image(node.output.shape),
       own = window_of(window, kernel)](Data data, dnnl::stream& /*stream*/) {
        const Size line = out.width * out.channels;
        parallel_for(
            out.batch * out.height, line * own.height * own.width, [&](Size begin, Size end) {
              for (Size i = begin; i < end; ++i) {
                kernels.pool({kind, x(data) + i / out.height * in.floats(), in.height, in.width,
                              in.channels, own, i % out.height, y(data) + i * line, out.width});
              }
            });
      });
  return result;
}

View softmax(Compiler& compiler, const Node& node) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));
  Places places;
  const Places::Slot x = places.add(compiler, node.inputs.data());
  const Places::Slot y = places.add(result.place);
  compiler.add_kernel("softmax", places.all,
                      [=, &kernels = *compiler.kernels(), size = node.output.shape.back(),
                       count = node.output.count()](Data data, dnnl::stream& /*stream*/) {
                        parallel_for(count / size, 4 * size, [&](Size begin, Size end) {
                          for (Size i = begin; i < end; ++i)
                            kernels.softmax(x(data) + i * size, y(data) + i * size, size, 1,
                                            nullptr);
                        });
                      });
  return result;
}

View layer_norm(Compiler& compiler, const Node& node) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape));
  Places places;
  const Places::Slot x = places.add(compiler, node.inputs.data());
  const Places::Slot scale = places.add(compiler, &node.inputs[1]);
  const Places::Slot shift = places.add(compiler, &node.inputs[2]);
  const Places::Slot y = places.add(result.place);
  compiler.add_kernel("layer norm", places.all,
                      [=, &kernels = *compiler.kernels(), size = node.output.shape.back(),
                       count = node.output.count(),
                       epsilon = static_cast<float>(node.attributes.real(STEPDOWN_ATTR_EPSILON))](
                          Data data, dnnl::stream& /*stream*/) {
                        parallel_for(count / size, 3 * size, [&](Size begin, Size end) {
                          for (Size i = begin; i < end; ++i)
                            kernels.layer_norm(x(data) + i * size, y(data) + i * size, size,
                                               scale(data), shift(data), epsilon);
                        });
                      });
  return result;
}

View activate(Compiler& compiler, const View& x, const vector::Function& function) {
  View y = compiler.allocate(STEPDOWN_FLOAT32, x.layout);
  compiler.add_kernel("activation", {x.place, y.place},
                      [function, &kernels = *compiler.kernels(), count = x.layout.stored_count()](
                          Data data, dnnl::stream& /*stream*/) {
                        parallel_for(count, 2, [&](Size begin, Size end) {
                          kernels.apply(function, reinterpret_cast<const float*>(data[0]) + begin,
                                        reinterpret_cast<float*>(data[1]) + begin, end - begin);
                        });
                      });
  return y;
}

}  // namespace stepdown::onednn::own
