// Pooling, the places of its maxima, and its gradient.

#include <algorithm>

#include "plugins/cpu/kernels/arithmetic.hpp"
#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/kernels/tuning.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

using plugin::Node;

struct PoolGeometry {
  // `row` counts through the whole batch.
  [[nodiscard]] PoolRow at_row(Size row, const float* images, float* pooled) const {
    return {.kind = kind,
            .image = images + row / out.height * in.floats(),
            .height = in.height,
            .width = in.width,
            .channels = in.channels,
            .window = window,
            .out_row = row % out.height,
            .out = pooled + row * out.row_floats(),
            .pixels = out.width};
  }

  PoolKind kind;
  Image in;
  Image out;
  Window2d window;
};

PoolKind pool_kind(const Node& node) {
  if (node.op == STEPDOWN_OP_MAX_POOL) return PoolKind::kMax;
  const bool counts_pads = node.attributes.integer(STEPDOWN_ATTR_COUNT_PADS) != 0;
  return counts_pads ? PoolKind::kAverageWithPads : PoolKind::kAverage;
}

// Vectors of channels are mostly full from here on.
constexpr Size kManyPooledChannels = 8;
constexpr Size kMaxSeparatedTaps = 256;

// Its sums are plain ones, and it holds a row with all its padding.
bool can_separate(const Window2d& window, Size width) {
  return window.height <= kMaxSeparatedTaps && window.width <= kMaxSeparatedTaps &&
         window.extent_x() <= width + kMaxSeparatedTaps;
}

bool is_faster_separated(const PoolGeometry& geometry) {
  const Window2d& window = geometry.window;
  // For each result: the columns under a stride, the sum along them, and storing both.
  const Size separated_cost = window.height * window.stride_x + window.width + 2;
  const bool saves_taps = geometry.out.width > 1 && separated_cost < window.height * window.width;
  return saves_taps || geometry.in.channels < kManyPooledChannels;
}

void add_separable_kernel(Compiler& compiler, const PoolGeometry& geometry, Place input,
                          Place result) {
  const SeparablePooling pooling{.kind = geometry.kind,
                                 .height = geometry.in.height,
                                 .width = geometry.in.width,
                                 .channels = geometry.in.channels,
                                 .out_height = geometry.out.height,
                                 .out_width = geometry.out.width,
                                 .window = geometry.window};
  const Size rows = geometry.out.batch * geometry.out.height;
  const Size work_each = geometry.in.row_floats() * (pooling.window.height + pooling.window.width);
  const Size threads = std::min<Size>(compiler.threads(), rows);
  const Size workspace_floats = round_up(pooling.workspace_floats(), kCacheLineFloats);
  Operands operands;
  const auto x = operands.add(input);
  const auto y = operands.add(result);
  const auto workspaces = operands.add(compiler.scratch_floats(threads * workspace_floats));
  const auto pool = auxiliary_kernels(compiler.kernels()).pool_separably;
  compiler.add_kernel("pool", operands.places(), [=](Addresses at) {
    SeparablePooling placed = pooling;
    placed.x = x(at);
    placed.y = y(at);
    parallel_for(rows, work_each, [&](Size begin, Size end, int thread) {
      pool(placed, {begin, end}, workspaces(at, thread * workspace_floats));
    });
  });
}

void add_pool_kernel(Compiler& compiler, const PoolGeometry& geometry, Place input, Place result) {
  if (can_separate(geometry.window, geometry.in.width) && is_faster_separated(geometry))
    return add_separable_kernel(compiler, geometry, input, result);
  const Size rows = geometry.out.batch * geometry.out.height;
  const Size work_each = geometry.out.row_floats() * geometry.window.height * geometry.window.width;
  Operands operands;
  const auto x = operands.add(input);
  const auto y = operands.add(result);
  const auto pool = compiler.functions().pool;
  compiler.add_kernel("pool", operands.places(), [=](Addresses at) {
    parallel_for(rows, work_each, [&](Size begin, Size end) {
      for (Size row = begin; row < end; ++row) pool(geometry.at_row(row, x(at), y(at)));
    });
  });
}

// Whether the planes of a row-major tensor are best pooled as they lie, each as an image of one
// channel. Short rows would leave the vectors empty.
bool stays_in_planes(const Layout& input, const Window& window) {
  constexpr Size kMinWidth = 16;
  constexpr Size kMaxStride = 4;
  const Size width = input.shape.back();
  const bool fills_vectors = width >= kMinWidth && window.strides.back() <= kMaxStride;
  const bool is_short = std::ranges::max(window.kernel) <= kMaxSeparatedTaps;
  return input.is_row_major() && is_short &&
         (fills_vectors || input.shape[1] < kManyPooledChannels);
}

Shape as_planes(Shape shape) {
  shape[0] *= std::exchange(shape[1], 1);
  return shape;
}

// Finds the first maximum under a window, in a row-major tensor. It always works with three spatial
// axes, by putting axes of size 1 in front of those that the node has.
class MaximumSearch {
 public:
  explicit MaximumSearch(const Node& node) : MaximumSearch(node, Window::of(node)) {}

  [[nodiscard]] Size taps() const { return element_count(kernel_); }

  // For the output with this index, an index into `x`; -1 if the window sees only padding.
  [[nodiscard]] Size find(const float* x, Size index) const {
    const Triple position{index / (out_[2] * out_[1]) % out_[0], index / out_[2] % out_[1],
                          index % out_[2]};
    const Size channel = index / element_count(out_);
    Size best = -1;
    search(x, position, 0, channel, best);
    return best;
  }

 private:
  using Triple = std::array<Size, 3>;

  static Triple triple_of(const Shape& values, Size otherwise) {
    Triple triple{otherwise, otherwise, otherwise};
    std::copy(values.rbegin(), values.rend(), triple.rbegin());
    return triple;
  }

  MaximumSearch(const Node& node, const Window& window)
      : in_(triple_of(spatial_sizes(node.inputs[0].shape), 1)),
        out_(triple_of(spatial_sizes(node.output.shape), 1)),
        kernel_(triple_of(window.kernel, 1)),
        strides_(triple_of(window.strides, 1)),
        dilations_(triple_of(window.dilations, 1)),
        pads_(triple_of(window.pads_before, 0)) {}

  // Goes through the taps of one axis and of those after it. `index` counts over the axes before.
  void search(const float* x, const Triple& position, std::size_t axis, Size index,
              Size& best) const {
    if (axis == in_.size()) {
      if (best < 0 || arithmetic::beats(x[index], x[best], true)) best = index;
      return;
    }
    for (Size tap = 0; tap < kernel_[axis]; ++tap) {
      const Size i = position[axis] * strides_[axis] + tap * dilations_[axis] - pads_[axis];
      if (i >= 0 && i < in_[axis]) search(x, position, axis + 1, index * in_[axis] + i, best);
    }
  }

  Triple in_;
  Triple out_;
  Triple kernel_;
  Triple strides_;
  Triple dilations_;
  Triple pads_;
};

}  // namespace

View add_pooling(Compiler& compiler, const Node& node, PoolKind kind, const Window& window) {
  const plugin::Value& input = node.inputs[0];
  const bool has_planes = stays_in_planes(compiler.view(input).layout, window);
  const auto layout_for = has_planes ? Layout::row_major : Layout::channels_last;
  const Place x = compiler.view(input, layout_for(input.shape)).place;
  View result = compiler.allocate(STEPDOWN_FLOAT32, layout_for(node.output.shape));
  const Shape in = has_planes ? as_planes(input.shape) : input.shape;
  const Shape out = has_planes ? as_planes(node.output.shape) : node.output.shape;
  if (window.kernel.size() < 3) {
    add_pool_kernel(compiler, {kind, Image(in), Image(out), window.in_2d()}, x, result.place);
    return result;
  }

  // A box is pooled in two steps. First each plane, as an image of its own.
  Window across = Window::plain({1, 1});
  across.set_axis(0, window, 1);
  across.set_axis(1, window, 2);
  const Image planes({in[0] * in[2], in[1], in[3], in[4]});
  const Image pooled_planes({in[0] * in[2], in[1], out[3], out[4]});
  const Place pooled = compiler.scratch_floats(pooled_planes.batch * pooled_planes.floats());
  add_pool_kernel(compiler, {kind, planes, pooled_planes, across.in_2d()}, x, pooled);
  // Then along the depth, as a column of pixels whose channels are whole planes.
  Window down = Window::plain({1, 1});
  down.set_axis(0, window, 0);
  const Image column({in[0], pooled_planes.floats(), in[2], 1});
  const Image pooled_column({in[0], pooled_planes.floats(), out[2], 1});
  add_pool_kernel(compiler, {kind, column, pooled_column, down.in_2d()}, pooled, result.place);
  return result;
}

View lower_pooling(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  return add_pooling(compiler, node, pool_kind(node), Window::of(node));
}

View lower_pool_indices(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const MaximumSearch search(node);
  const Size count = node.output.count();

  View result = compiler.allocate(STEPDOWN_INT64, Layout::row_major(node.output.shape));
  Operands operands;
  const auto x = operands.add(compiler.row_major(node.inputs[0]).place);
  const auto y = operands.add<std::int64_t>(result.place);
  compiler.add_kernel("pool indices", operands.places(), [=](Addresses at) {
    parallel_for(count, search.taps(), [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) *y(at, i) = search.find(x(at), i);
    });
  });
  return result;
}

// Windows may overlap, so each thread takes whole images.
View lower_pool_gradient(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  const Image in(node.output.shape);
  const Image out(node.inputs[0].shape);
  const PoolGeometry geometry{PoolKind::kMax, in, out, Window::of(node).in_2d()};

  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(node.output.shape));
  Operands operands;
  const auto gradient = operands.add(compiler.channels_last(node.inputs[0]).place);
  const auto x = operands.add(compiler.channels_last(node.inputs[1]).place);
  const auto y = operands.add(result.place);
  const auto unpool = compiler.functions().unpool;
  compiler.add_kernel("pool gradient", operands.places(), [=](Addresses at) {
    parallel_for(in.batch, 4 * in.floats(), [&](Size begin, Size end) {
      for (Size image = begin; image < end; ++image) {
        float* sums = y(at, image * in.floats());
        std::fill_n(sums, in.floats(), 0.0F);
        for (Size row = 0; row < out.height; ++row)
          unpool(geometry.at_row(image * out.height + row, x(at), gradient(at)), sums);
      }
    });
  });
  return result;
}

}  // namespace stepdown::cpu
