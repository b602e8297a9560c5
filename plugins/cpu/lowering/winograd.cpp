// 3x3 convolutions by Winograd's F(4x4, 3x3): 36 products per tile of 4x4 pixels in place of 144,
// for weights that are four times as large, and errors that are a few times larger.
//
// Convolving is multiplying polynomials, and a product is known from its values at enough points.
// So the 6x6 inputs of a tile, and the 3x3 weights, are each transformed into values at 6x6 points.
// At each point, summing over the input channels is a matrix product with a row for each tile. The
// 36 sums are then transformed into the 4x4 outputs. See Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks".

#include <algorithm>

#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::cpu {
namespace {

constexpr Size kTileSide = 4;
constexpr Size kTaps = 9;
// With fewer tiles than this for each thread, the products would be too low to repay their weights.
constexpr Size kMinTilesPerThread = 18;

// G g, for three taps, at the points of kernels/winograd-inl.hpp.
std::array<float, 6> transform_weight_line(float a, float b, float c) {
  const float even_1 = (a + c) * (-1.0F / 6);
  const float odd_1 = b * (1.0F / 6);
  const float even_2 = a * (1.0F / 24) + c * (1.0F / 6);
  const float odd_2 = b * (1.0F / 12);
  return {a * 0.25F, even_1 - odd_1, even_1 + odd_1, even_2 + odd_2, even_2 - odd_2, c};
}

// One row of a panel, at each point.
using PanelRows = std::array<std::array<float, kMaxPanelWidth>, kWinogradPoints>;

// The filters of `columns` output channels for one input channel, which lie `stride` apart. They
// are gathered a few at a time, so that the compiler can transform those in one vector.
PanelRows transform_filters(const float* filters, Size stride, Size columns) {
  constexpr Size kAtOnce = 8;
  PanelRows points{};
  for (Size first = 0; first < columns; first += kAtOnce) {
    std::array<std::array<float, kAtOnce>, kTaps> g;
    for (Size n = 0; n < kAtOnce; ++n) {
      for (Size tap = 0; tap < kTaps; ++tap) g[tap][n] = filters[(first + n) * stride + tap];
    }
    for (Size n = 0; n < kAtOnce; ++n) {
      const std::array rows{transform_weight_line(g[0][n], g[1][n], g[2][n]),
                            transform_weight_line(g[3][n], g[4][n], g[5][n]),
                            transform_weight_line(g[6][n], g[7][n], g[8][n])};
      for (Size x = 0; x < 6; ++x) {
        const std::array<float, 6> column =
            transform_weight_line(rows[0][x], rows[1][x], rows[2][x]);
        for (Size y = 0; y < 6; ++y) points[y * 6 + x][first + n] = column[y];
      }
    }
  }
  return points;
}

// From [outputs][inputs][3][3] to panels for each point.
Packing winograd_packing(const Panels& panels) {
  const auto pack = [panels](const float* plain, float* packed) {
    const Size filter_stride = panels.depth * kTaps;
    parallel_for(panels.count() * panels.depth, 4 * kWinogradPoints * panels.width,
                 [&](Size begin, Size end) {
                   for (Size row = begin; row < end; ++row) {
                     const Size panel = row / panels.depth;
                     const Size input = row % panels.depth;
                     const float* filters =
                         plain + panels.first_column(panel) * filter_stride + input * kTaps;
                     const PanelRows points =
                         transform_filters(filters, filter_stride, panels.columns_in(panel));
                     for (Size point = 0; point < kWinogradPoints; ++point) {
                       float* to = packed + point * panels.floats() + row * panels.width;
                       std::copy_n(points[point].data(), panels.width, to);
                     }
                   }
                 });
  };
  return float_packing("winograd", {panels.depth, panels.columns, panels.width},
                       kWinogradPoints * panels.floats(), pack);
}

// Tiles go through the three stages in blocks, whose points stay in the cache in between.
class WinogradKernel {
 public:
  WinogradKernel(Compiler& compiler, const Group& group, const View& result, Operands& operands)
      : kernels_(*compiler.kernels()),
        in_(group.head->inputs[0].shape),
        out_(group.result().shape),
        window_(Window::of(*group.head).in_2d()),
        panels_(kernels_, in_.channels, out_.channels),
        segments_(segments_of({{0, in_.channels}})),
        activation_(activation_of(group)),
        tiles_per_row_(ceil_div(out_.width, kTileSide)),
        tiles_per_image_(tiles_per_row_ * ceil_div(out_.height, kTileSide)),
        tiles_(out_.batch * tiles_per_image_) {
    const Size threads = compiler.threads();
    blocks_ = ceil_div(tiles_, max_tiles_per_block());
    has_block_per_thread_ = tiles_ >= kMinTilesPerThread * threads && blocks_ >= threads;
    if (has_block_per_thread_) blocks_ = round_up(blocks_, threads);
    const Size tiles_per_block = ceil_div(tiles_, blocks_);
    in_point_stride_ = odd_cache_lines(tiles_per_block * in_.channels);
    out_point_stride_ = odd_cache_lines(tiles_per_block * out_.channels);

    input_ = operands.add(compiler.channels_last(group.head->inputs[0]).place);
    weights_ = operands.add(compiler.packed(group.head->inputs[1], winograd_packing(panels_)));
    bias_ = operands.add(bias_of(compiler, group));
    residual_ = operands.add(residual_of(compiler, group, result.layout));
    const Size blocks_at_once = has_block_per_thread_ ? threads : 1;
    points_ = operands.add(compiler.scratch_floats(blocks_at_once * block_floats()));
    result_ = operands.add(result.place);
  }

  // Each thread takes whole blocks if there are enough. Otherwise this loop stays on one thread,
  // and the threads share the loop of each stage.
  void operator()(Addresses at) const {
    parallel_for(blocks_, has_block_per_thread_ ? kMuchWork : 0,
                 [&](Size begin, Size end, int thread) {
                   float* in_points = points_(at, thread * block_floats());
                   float* out_points = in_points + kWinogradPoints * in_point_stride_;
                   for (Size block = begin; block < end; ++block) {
                     const Range tiles = part_of(tiles_, block, blocks_);
                     transform_inputs(at, tiles, in_points);
                     multiply_at_points(at, tiles.size(), in_points, out_points);
                     transform_outputs(at, tiles, out_points);
                   }
                 });
  }

 private:
  struct Corner {
    Size image;
    Size row;
    Size column;
  };

  [[nodiscard]] Size max_tiles_per_block() const {
    const Size fitting = kWinogradBlockFloats / (in_.channels + out_.channels);
    const Size tiles = std::clamp(fitting, kMinWinogradBlockTiles, kMaxWinogradBlockTiles);
    return panels_.floats() > kManyWinogradWeights ? 2 * tiles : tiles;
  }

  [[nodiscard]] Size block_floats() const {
    return kWinogradPoints * (in_point_stride_ + out_point_stride_);
  }

  // In the output.
  [[nodiscard]] Corner corner_of(Size tile) const {
    return {.image = tile / tiles_per_image_,
            .row = tile % tiles_per_image_ / tiles_per_row_ * kTileSide,
            .column = tile % tiles_per_row_ * kTileSide};
  }

  void transform_inputs(Addresses at, Range tiles, float* points) const {
    parallel_for(tiles.size(), 2 * kWinogradPoints * in_.channels, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        const Corner corner = corner_of(tiles.begin + i);
        const WinogradTile tile{.height = in_.height,
                                .width = in_.width,
                                .channels = in_.channels,
                                .row = corner.row - window_.pad_top,
                                .column = corner.column - window_.pad_left,
                                .points = points + i * in_.channels,
                                .point_stride = in_point_stride_};
        kernels_.winograd_input(tile, input_(at, corner.image * in_.floats()));
      }
    });
  }

  void multiply_at_points(Addresses at, Size tiles, const float* in_points,
                          float* out_points) const {
    parallel_for(
        kWinogradPoints, tiles * panels_.floats() / kMultipliesPerWork, [&](Size begin, Size end) {
          RowPointers<const float> left;
          RowPointers<float> result;
          for (Size point = begin; point < end; ++point) {
            point_at_rows(left, tiles, in_points + point * in_point_stride_, in_.channels);
            point_at_rows(result, tiles, out_points + point * out_point_stride_, out_.channels);
            const float* weights = weights_(at, point * panels_.floats());
            multiply_by_panels(kernels_, std::span(left).first(tiles), segments_, panels_, weights,
                               result.data());
          }
        });
  }

  void transform_outputs(Addresses at, Range tiles, float* points) const {
    parallel_for(tiles.size(), 2 * kWinogradPoints * out_.channels, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        const Corner corner = corner_of(tiles.begin + i);
        const WinogradTile tile{.height = out_.height,
                                .width = out_.width,
                                .channels = out_.channels,
                                .row = corner.row,
                                .column = corner.column,
                                .points = points + i * out_.channels,
                                .point_stride = out_point_stride_};
        const Size image = corner.image * out_.floats();
        kernels_.winograd_output(tile, result_(at, image), bias_(at), residual_(at, image),
                                 activation_);
      }
    });
  }

  const VectorKernels& kernels_;
  Image in_;
  Image out_;
  Window2d window_;
  Panels panels_;
  std::vector<Segment> segments_;
  Activation activation_;
  Size tiles_per_row_;
  Size tiles_per_image_;
  Size tiles_;
  Size blocks_;
  bool has_block_per_thread_;
  Size in_point_stride_;  // A block's points are [point][tile][channel].
  Size out_point_stride_;
  Operand<> input_;
  Operand<> weights_;
  Operand<> bias_;
  Operand<> residual_;
  Operand<> points_;
  Operand<> result_;
};

// Its transforms would magnify bfloat16's errors past what `precision=fast` allows, so it stays in
// float32. These are the times of both ways for one image, in multiply-adds of float32.
bool beats_direct_bfloat16(const Image& in, const Image& out) {
  const Size tiles = ceil_div(out.height, kTileSide) * ceil_div(out.width, kTileSide);
  const Size filters = in.channels * out.channels;
  const Size products = (tiles + kPanelCostInRows) * kWinogradPoints * filters;
  const Size transforms = tiles * (in.channels + out.channels) * kWinogradTransformCost;
  const Size direct = (out.height * out.width + kPanelCostInRows) * kTaps * filters / kBfloat16Gain;
  return products + transforms < direct;
}

}  // namespace

// The batch has no say, so that the weights are held in one form.
bool suits_winograd(const plugin::Node& convolution, const VectorKernels& kernels) {
  // Few channels don't repay the transforms, nor few pixels the reading of the larger weights.
  constexpr Size kMinChannels = 16;
  constexpr Size kMinSide = 10;
  constexpr Size kMaxFilters = 512 * 512;

  const Window2d window = Window::of(convolution).in_2d();
  const Image in(convolution.inputs[0].shape);
  const Image out(convolution.output.shape);
  const bool is_plain_3x3 = window.extent_y() == 3 && window.height == 3 && window.stride_y == 1 &&
                            window.extent_x() == 3 && window.width == 3 && window.stride_x == 1 &&
                            convolution.attributes.integer(STEPDOWN_ATTR_GROUPS) == 1;
  const bool has_whole_vectors =
      in.channels % kernels.lanes == 0 && out.channels % kernels.lanes == 0;
  const bool pays = std::min(in.channels, out.channels) >= kMinChannels &&
                    std::min(out.height, out.width) >= kMinSide &&
                    in.channels * out.channels <= kMaxFilters;
  if (!is_plain_3x3 || !has_whole_vectors || !pays) return false;
  return kernels.bfloat16 == nullptr || beats_direct_bfloat16(in, out);
}

View lower_winograd(Compiler& compiler, const Group& group) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(group.result().shape));
  Operands operands;
  WinogradKernel kernel(compiler, group, result, operands);
  compiler.add_kernel("winograd", operands.places(), std::move(kernel));
  return result;
}

}  // namespace stepdown::cpu
