// Ops that walk along an axis.

#include "common/axes.hpp"
#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/lowering/lowering.hpp"

namespace stepdown::onednn {
namespace {

using plugin::AxisSplit;
using plugin::Node;
namespace math = arithmetic;

using Data = std::span<std::byte* const>;

// Long sums of floats would drift.
template <class T>
using Total = std::conditional_t<std::is_same_v<T, float>, double, T>;

// Neighbouring lines are walked together, so that memory is read in order.
constexpr std::int64_t kLines = 64;

// Calls body(first input element, first output element, lines) for each bundle of lines.
template <class Body>
void for_each_bundle(const AxisSplit& split, const Body& body) {
  const std::int64_t bundles = (split.inner + kLines - 1) / kLines;
  parallel_for(split.outer * bundles, split.size * std::min(split.inner, kLines),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i) {
                   const std::int64_t outer = i / bundles;
                   const std::int64_t inner = i % bundles * kLines;
                   body(outer * split.size * split.inner + inner, outer * split.inner + inner,
                        std::min(kLines, split.inner - inner));
                 }
               });
}

template <class T, class Function>
Kernel reducer(const AxisSplit& split, Function function, std::int64_t divisor = 1) {
  return [=](Data data, dnnl::stream& /*stream*/) {
    for_each_bundle(split, [&](std::int64_t from, std::int64_t to, std::int64_t lines) {
      const T* x = reinterpret_cast<const T*>(data[1]) + from;
      std::array<Total<T>, kLines> totals;
      std::copy_n(x, lines, totals.begin());
      for (std::int64_t i = 1; i < split.size; ++i) {
        for (std::int64_t line = 0; line < lines; ++line) {
          totals[line] = function(totals[line], Total<T>{x[i * split.inner + line]});
        }
      }
      for (std::int64_t line = 0; line < lines; ++line) {
        reinterpret_cast<T*>(data[0])[to + line] =
            static_cast<T>(totals[line] / static_cast<Total<T>>(divisor));
      }
    });
  };
}

template <class T>
Kernel reduction_kernel(plugin::Op op, const AxisSplit& split, std::int64_t terms) {
  switch (op) {
    case STEPDOWN_OP_REDUCE_PRODUCT: return reducer<T>(split, math::kMul);
    case STEPDOWN_OP_REDUCE_MIN: return reducer<T>(split, math::kMin);
    case STEPDOWN_OP_REDUCE_MAX: return reducer<T>(split, math::kMax);
    default: return reducer<T>(split, math::kAdd, op == STEPDOWN_OP_REDUCE_MEAN ? terms : 1);
  }
}

// Adds up to 64 terms in each lane of a vector, in float32, and leaves fewer rows to add in
// float64.
Place add_partial_sums(Compiler& compiler, Place x, AxisSplit& split) {
  const std::int64_t abreast = std::clamp<std::int64_t>(kLines / split.inner, 1, split.size / 4);
  const std::int64_t rows = 64 * abreast;
  const AxisSplit whole = split;
  split.size = (whole.size + rows - 1) / rows;
  const Place sums = compiler.floats(split.outer * split.size * split.inner);
  compiler.add_kernel(
      "partial sums", {sums, x}, [=, pieces = split.size](Data data, dnnl::stream& /*stream*/) {
        const std::int64_t width = abreast * whole.inner;
        parallel_for(whole.outer * pieces, std::min(rows, whole.size) * whole.inner,
                     [&](std::int64_t begin, std::int64_t end) {
                       for (std::int64_t i = begin; i < end; ++i) {
                         const std::int64_t first = i % pieces * rows;
                         const float* from = reinterpret_cast<const float*>(data[1]) +
                                             (i / pieces * whole.size + first) * whole.inner;
                         float* to = reinterpret_cast<float*>(data[0]) + i * whole.inner;
                         std::array<float, kLines> lanes;
                         float* __restrict totals = abreast > 1 ? lanes.data() : to;
                         std::fill_n(totals, width, 0.0F);
                         for (std::int64_t left = std::min(rows, whole.size - first) * whole.inner;
                              left > 0; left -= width, from += std::min(width, left + width)) {
                           for (std::int64_t k = 0, count = std::min(width, left); k < count; ++k)
                             totals[k] += from[k];
                         }
                         for (std::int64_t k = 0; abreast > 1 && k < whole.inner; ++k) {
                           to[k] = 0;
                           for (std::int64_t lane = k; lane < width; lane += whole.inner)
                             to[k] += lanes[lane];
                         }
                       }
                     });
      });
  return sums;
}

template <class T>
bool beats(T challenger, T best, bool largest) {
  return !math::unordered(best) && !(largest ? challenger <= best : challenger >= best);
}

template <class T>
Kernel scan_kernel(plugin::Op op, const AxisSplit& split) {
  return [=](Data data, dnnl::stream& /*stream*/) {
    const T* x = reinterpret_cast<const T*>(data[1]);
    for_each_bundle(split, [&](std::int64_t from, std::int64_t to, std::int64_t lines) {
      std::array<Total<T>, kLines> sums{};
      std::array<std::int64_t, kLines> best{};
      for (std::int64_t i = 0; i < split.size; ++i) {
        for (std::int64_t line = 0; line < lines; ++line) {
          const std::int64_t at = from + i * split.inner + line;
          if (op == STEPDOWN_OP_CUMULATIVE_SUM) {
            sums[line] = math::kAdd(sums[line], Total<T>{x[at]});
            reinterpret_cast<T*>(data[0])[at] = static_cast<T>(sums[line]);
          } else if (beats(x[at], x[from + best[line] * split.inner + line],
                           op == STEPDOWN_OP_ARG_MAX)) {
            best[line] = i;
          }
        }
      }
      if (op == STEPDOWN_OP_CUMULATIVE_SUM) return;
      std::copy_n(best.begin(), lines, reinterpret_cast<std::int64_t*>(data[0]) + to);
    });
  };
}

// Three spatial axes, with axes of size 1 in front of those that the node has.
struct Volume {
  using Triple = std::array<std::int64_t, 3>;

  static Triple last_of(const Shape& values, std::size_t axes, std::int64_t otherwise) {
    Triple triple{otherwise, otherwise, otherwise};
    std::copy_n(values.rbegin(), axes, triple.rbegin());
    return triple;
  }

  Volume(const Node& node, std::size_t axes)
      : in(last_of(node.inputs[0].shape, axes, 1)),
        out(last_of(node.output.shape, axes, 1)),
        kernel(last_of(node.attributes.list(STEPDOWN_ATTR_KERNEL), axes, 1)),
        strides(last_of(node.attributes.list(STEPDOWN_ATTR_STRIDES), axes, 1)),
        dilations(last_of(node.attributes.list(STEPDOWN_ATTR_DILATIONS), axes, 1)),
        before(last_of(node.attributes.list(STEPDOWN_ATTR_PADS_BEFORE), axes, 0)) {}

  // Narrows `best` down over the taps of one axis and those after it.
  void search(const float* x, const Triple& stop, std::size_t axis, std::int64_t at,
              std::int64_t& best) const {
    if (axis == in.size()) {
      if (best < 0 || beats(x[at], x[best], true)) best = at;
      return;
    }
    for (std::int64_t tap = 0; tap < kernel[axis]; ++tap) {
      const std::int64_t i = stop[axis] * strides[axis] + tap * dilations[axis] - before[axis];
      if (i >= 0 && i < in[axis]) search(x, stop, axis + 1, at * in[axis] + i, best);
    }
  }

  Triple in, out, kernel, strides, dilations, before;
};

}  // namespace

View lower_reduction(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  if (const auto pooled = reduce_by_pooling(compiler, node)) return *pooled;

  // Bring the reduced axes together, where the first of them lies. Mostly they are already.
  const Shape& axes = node.attributes.list(STEPDOWN_ATTR_AXES);
  const Shape& shape = node.inputs[0].shape;
  View x = compiler.converted(compiler.strided(node.inputs[0]), computed_as(node.output.type));
  std::vector<std::size_t> order = x.layout.order();
  const auto is_reduced = [&](std::size_t axis) {
    return std::ranges::count(axes, axis) > 0 && shape[axis] > 1;
  };
  const auto first = std::ranges::find_if(order, is_reduced);
  std::stable_partition(first, order.end(), is_reduced);
  x = compiler.converted(x, Layout::ordered(shape, order));

  const std::int64_t outer =
      std::accumulate(order.begin(), first, std::int64_t{1},
                      [&](std::int64_t count, std::size_t axis) { return count * shape[axis]; });
  const std::int64_t size = node.inputs[0].count() / node.output.count();
  AxisSplit split({outer, size, node.output.count() / outer}, 1);
  const View y = compiler.allocate(x.type, Layout::ordered(node.output.shape, order));
  if (x.type == STEPDOWN_FLOAT32 && node.op <= STEPDOWN_OP_REDUCE_MEAN && size >= 32)
    x.place = add_partial_sums(compiler, x.place, split);
  if (compiler.kernels() != nullptr && x.type == STEPDOWN_FLOAT32 && split.inner == 1 &&
      node.op >= STEPDOWN_OP_REDUCE_MIN) {
    compiler.add_kernel(
        "extreme", {y.place, x.place},
        [split, extreme = compiler.kernels()->extreme, largest = node.op == STEPDOWN_OP_REDUCE_MAX](
            Data data, dnnl::stream& /*stream*/) {
          parallel_for(split.outer, split.size, [&](std::int64_t begin, std::int64_t end) {
            for (std::int64_t i = begin; i < end; ++i)
              reinterpret_cast<float*>(data[0])[i] = extreme(
                  reinterpret_cast<const float*>(data[1]) + i * split.size, split.size, largest);
          });
        });
    return compiler.converted(y, node.output.type);
  }
  compiler.add_kernel("reduce", {y.place, x.place},
                      visit_computed(x.type, [&]<class T>(T /*zero*/) {
                        return reduction_kernel<T>(node.op, split, size);
                      }));
  return compiler.converted(y, node.output.type);
}

View lower_scan(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const plugin::Value& input = node.inputs[0];
  const View x =
      compiler.converted(compiler.converted(compiler.view(input), computed_as(input.type)),
                         Layout::row_major(input.shape));
  const View y =
      compiler.allocate(computed_as(node.output.type), Layout::row_major(node.output.shape));
  const AxisSplit split(input.shape, node.attributes.axis());
  compiler.add_kernel("scan", {y.place, x.place}, visit_computed(x.type, [&]<class T>(T /*zero*/) {
                        return scan_kernel<T>(node.op, split);
                      }));
  return compiler.converted(y, node.output.type);
}

View lower_pool_indices(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const View x = compiler.view(node.inputs[0], Layout::row_major(node.inputs[0].shape));
  View y = compiler.allocate(STEPDOWN_INT64, Layout::row_major(node.output.shape));
  auto kernel = [volume = Volume(node, x.shape().size() - 2), count = node.output.count()](
                    Data data, dnnl::stream& /*stream*/) {
    const Volume::Triple& out = volume.out;
    parallel_for(count, element_count(volume.kernel), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        std::int64_t best = -1;
        volume.search(reinterpret_cast<const float*>(data[1]),
                      {i / (out[2] * out[1]) % out[0], i / out[2] % out[1], i % out[2]}, 0,
                      i / element_count(out), best);
        reinterpret_cast<std::int64_t*>(data[0])[i] = best;
      }
    });
  };
  compiler.add_kernel("pool indices", {y.place, x.place}, kernel);
  return y;
}

}  // namespace stepdown::onednn
