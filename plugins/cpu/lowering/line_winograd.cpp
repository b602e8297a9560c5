// Winograd's method (see winograd.cpp) along the rows alone, for windows of any width and dilation:
// the long 1-D convolutions of speech models, and 2-D ones that F(4x4, 3x3) doesn't cover.
//
// Eight points serve a filter of r taps and a tile of 9 - r outputs, with 8 products in place of
// r * (9 - r). A wider window is cut into chunks of r taps. The chunks, and the window's rows, are
// then just more input channels to the product at each point. With a dilation d, a tile's pixels
// lie d apart, and d tiles are interleaved.

#include <algorithm>

#include "plugins/cpu/lowering/convolutions.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/panels.hpp"
#include "plugins/cpu/lowering/window.hpp"

namespace stepdown::cpu {
namespace {

// How a window's width and an output row are cut up.
struct LineTiling {
  // The chunks that take the fewest products for each output. The length of the row has no say, so
  // that the weights are held in one form.
  LineTiling(const Window2d& window, Size out_width) {
    const auto cost = [&](Size each) {
      return static_cast<double>(ceil_div(window.width, each)) /
             static_cast<double>(kLinePoints + 1 - each);
    };
    for (const Size each : {4, 5}) {
      if (cost(each) < cost(taps)) taps = each;
    }
    chunks = ceil_div(window.width, taps);
    size = kLinePoints + 1 - taps;
    tiles_per_row = ceil_div(out_width, size * window.dilation_x) * window.dilation_x;
  }

  Size taps = 3;  // Of a chunk.
  Size chunks;
  Size size;  // The outputs of a tile.
  Size tiles_per_row;
};

// The factor of each of a chunk's taps, in its value at each point.
using TapFactors = std::array<std::array<float, kLinePoints>, kLinePoints>;

// A finite point has the filter's polynomial there, over the product of its distances from the
// other points. Infinity has the last tap.
TapFactors tap_factors(Size taps) {
  constexpr std::array<double, kLinePoints - 1> kFinite{0, 1, -1, 2, -2, 0.5, -0.5};
  TapFactors factors{};
  for (std::size_t point = 0; point < kFinite.size(); ++point) {
    double factor = 1;
    for (const double other : kFinite)
      factor /= other == kFinite[point] ? 1 : kFinite[point] - other;
    for (Size tap = 0; tap < taps; ++tap) {
      factors[point][tap] = static_cast<float>(factor);
      factor *= kFinite[point];
    }
  }
  factors.back()[taps - 1] = 1;
  return factors;
}

// From [outputs][inputs][height][width] to panels for each point, whose terms are
// [row of the window][chunk][input].
class LineWeights {
 public:
  LineWeights(const Panels& panels, const Window2d& window, const LineTiling& tiling)
      : panels_(panels),
        window_(window),
        tiling_(tiling),
        inputs_(panels.depth / (window.height * tiling.chunks)),
        factors_(tap_factors(tiling.taps)) {}

  void operator()(const float* plain, float* packed) const {
    const Size work_each = 4 * kLinePoints * panels_.width * window_.height * tiling_.chunks;
    parallel_for(panels_.count() * inputs_, work_each, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        for (Size chunk = 0; chunk < window_.height * tiling_.chunks; ++chunk)
          pack_term(plain, i / inputs_, chunk, i % inputs_, packed);
      }
    });
  }

 private:
  void pack_term(const float* plain, Size panel, Size chunk, Size input, float* packed) const {
    const Size filter_floats = window_.height * window_.width;
    const Size first_tap = chunk % tiling_.chunks * tiling_.taps;
    const Size taps = std::min(tiling_.taps, window_.width - first_tap);
    const float* first = plain + (panels_.first_column(panel) * inputs_ + input) * filter_floats +
                         chunk / tiling_.chunks * window_.width + first_tap;
    const Size width = panels_.width;

    std::array<std::array<float, kMaxPanelWidth>, kLinePoints> by_tap;
    for (Size tap = 0; tap < taps; ++tap) {
      const Size columns = panels_.columns_in(panel);
      for (Size n = 0; n < columns; ++n) by_tap[tap][n] = first[n * inputs_ * filter_floats + tap];
      std::fill(by_tap[tap].begin() + columns, by_tap[tap].begin() + width, 0.0F);
    }
    for (Size point = 0; point < kLinePoints; ++point) {
      float* to = packed + point * panels_.floats() + panels_.offset(panel) +
                  (chunk * inputs_ + input) * width;
      for (Size n = 0; n < width; ++n) to[n] = factors_[point][0] * by_tap[0][n];
      for (Size tap = 1; tap < taps; ++tap) {
        for (Size n = 0; n < width; ++n) to[n] += factors_[point][tap] * by_tap[tap][n];
      }
    }
  }

  Panels panels_;
  Window2d window_;
  LineTiling tiling_;
  Size inputs_;
  TapFactors factors_;
};

// A thread takes a block of tiles through all three stages, while its points are in the cache.
class LineWinogradKernel {
 public:
  LineWinogradKernel(Compiler& compiler, const Group& group, const View& result, Operands& operands)
      : kernels_(*compiler.kernels()),
        functions_(compiler.functions()),
        in_(group.head->inputs[0].shape),
        out_(group.result().shape),
        window_(Window::of(*group.head).in_2d()),
        tiling_(window_, out_.width),
        panels_(kernels_, window_.height * tiling_.chunks * in_.channels, out_.channels),
        segments_(segments_of({{0, panels_.depth}})),
        activation_(activation_of(group)),
        tiles_(out_.batch * out_.height * tiling_.tiles_per_row),
        blocks_(count_blocks(compiler.threads())),
        in_point_stride_(odd_cache_lines(ceil_div(tiles_, blocks_) * panels_.depth)),
        out_point_stride_(odd_cache_lines(ceil_div(tiles_, blocks_) * out_.channels)) {
    const Packing packing = float_packing(
        "line winograd",
        {panels_.depth, panels_.columns, panels_.width, window_.height, window_.width},
        kLinePoints * panels_.floats(), LineWeights(panels_, window_, tiling_));
    input_ = operands.add(compiler.channels_last(group.head->inputs[0]).place);
    weights_ = operands.add(compiler.packed(group.head->inputs[1], packing));
    bias_ = operands.add(bias_of(compiler, group));
    residual_ = operands.add(residual_of(compiler, group, result.layout));
    points_ = operands.add(compiler.scratch_floats(compiler.threads() * block_floats()));
    result_ = operands.add(result.place);
  }

  void operator()(Addresses at) const {
    parallel_for(blocks_, kMuchWork, [&](Size begin, Size end, int thread) {
      float* in_points = points_(at, thread * block_floats());
      float* out_points = in_points + kLinePoints * in_point_stride_;
      for (Size block = begin; block < end; ++block) {
        const Range tiles = part_of(tiles_, block, blocks_);
        for (Size i = 0; i < tiles.size(); ++i)
          transform_input(at, tiles.begin + i, in_points + i * panels_.depth);
        multiply_at_points(at, tiles.size(), in_points, out_points);
        for (Size i = 0; i < tiles.size(); ++i)
          transform_output(at, tiles.begin + i, out_points + i * out_.channels);
      }
    });
  }

 private:
  [[nodiscard]] Size count_blocks(Size threads) const {
    const Size fitting = kRowBlockFloats / kLinePoints / (panels_.depth + panels_.columns);
    const Size tiles = std::clamp(fitting, 2 * kMinWinogradBlockTiles, kMaxWinogradBlockTiles);
    return std::min(round_up(ceil_div(tiles_, tiles), threads), tiles_);
  }

  [[nodiscard]] Size block_floats() const {
    return kLinePoints * (in_point_stride_ + out_point_stride_);
  }

  // In its output row.
  [[nodiscard]] Size first_pixel_of(Size tile) const {
    const Size in_row = tile % tiling_.tiles_per_row;
    const Size phase = in_row % window_.dilation_x;
    return (in_row - phase) * tiling_.size + phase;
  }

  void transform_input(Addresses at, Size tile, float* points) const {
    const Size out_row = tile / tiling_.tiles_per_row;
    const Size image = out_row / out_.height;
    const Size top = out_row % out_.height * window_.stride_y - window_.pad_top;
    const Size left = first_pixel_of(tile) - window_.pad_left;
    for (Size y = 0; y < window_.height; ++y) {
      const Size row = top + y * window_.dilation_y;
      const bool is_inside = row >= 0 && row < in_.height;
      const float* line =
          is_inside ? input_(at, image * in_.floats() + row * in_.row_floats()) : nullptr;
      for (Size chunk = 0; chunk < tiling_.chunks; ++chunk) {
        const LineTile part{.width = in_.width,
                            .channels = in_.channels,
                            .first_pixel = left + chunk * tiling_.taps * window_.dilation_x,
                            .dilation = window_.dilation_x,
                            .points = points + (y * tiling_.chunks + chunk) * in_.channels,
                            .point_stride = in_point_stride_};
        functions_.line_to_points(part, line);
      }
    }
  }

  void multiply_at_points(Addresses at, Size tiles, const float* in_points,
                          float* out_points) const {
    RowPointers<const float> left;
    RowPointers<float> result;
    for (Size point = 0; point < kLinePoints; ++point) {
      point_at_rows(left, tiles, in_points + point * in_point_stride_, panels_.depth);
      point_at_rows(result, tiles, out_points + point * out_point_stride_, out_.channels);
      multiply_by_panels(kernels_, std::span(left).first(tiles), segments_, panels_,
                         weights_(at, point * panels_.floats()), result.data());
    }
  }

  void transform_output(Addresses at, Size tile, float* points) const {
    const Size first_pixel = first_pixel_of(tile);
    if (first_pixel >= out_.width) return;
    const Size line = tile / tiling_.tiles_per_row * out_.row_floats();
    const LineTile whole{.width = out_.width,
                         .channels = out_.channels,
                         .first_pixel = first_pixel,
                         .dilation = window_.dilation_x,
                         .points = points,
                         .point_stride = out_point_stride_};
    functions_.points_to_line(whole, tiling_.size, result_(at, line), bias_(at),
                              residual_(at, line), activation_);
  }

  const VectorKernels& kernels_;
  const FunctionKernels& functions_;
  Image in_;
  Image out_;
  Window2d window_;
  LineTiling tiling_;
  Panels panels_;
  std::vector<Segment> segments_;
  Activation activation_;
  Size tiles_;
  Size blocks_;
  Size in_point_stride_;  // A block's points are [point][tile][term or channel].
  Size out_point_stride_;
  Operand<> input_;
  Operand<> weights_;
  Operand<> bias_;
  Operand<> residual_;
  Operand<> points_;
  Operand<> result_;
};

}  // namespace

bool suits_line_winograd(const plugin::Node& convolution) {
  // Few channels don't repay the transforms, nor few pixels the reading of the larger weights.
  constexpr Size kMinChannels = 16;
  constexpr Size kMinPixels = 256;
  constexpr Size kMaxDepth = 4096;  // Which bounds a block's points.

  const Window2d window = Window::of(convolution).in_2d();
  const Image in(convolution.inputs[0].shape);
  const Image out(convolution.output.shape);
  if (window.width < 3 || window.stride_x != 1 || window.dilation_x > out.width ||
      convolution.attributes.integer(STEPDOWN_ATTR_GROUPS) != 1)
    return false;
  const LineTiling tiling(window, out.width);
  const Size products = tiling.tiles_per_row * tiling.chunks * kLinePoints;
  const bool saves_a_third = 3 * products <= 2 * out.width * window.width;
  return saves_a_third && std::min(in.channels, out.channels) >= kMinChannels &&
         out.height * out.width >= kMinPixels &&
         window.height * tiling.chunks * in.channels <= kMaxDepth;
}

View lower_line_winograd(Compiler& compiler, const Group& group) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(group.result().shape));
  Operands operands;
  LineWinogradKernel kernel(compiler, group, result, operands);
  compiler.add_kernel("line winograd", operands.places(), std::move(kernel));
  return result;
}

}  // namespace stepdown::cpu
