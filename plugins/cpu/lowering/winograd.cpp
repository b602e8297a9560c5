// 3x3 convolutions by Winograd's F(4x4, 3x3): 36 products per tile of 4x4 pixels in place of 144,
// for weights that are four times as large, and errors that are a few times larger.

#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::onednn::own {
namespace {

constexpr Size kPoints = 36;

// Of three taps, at the points of the transforms in vector/.
std::array<float, 6> spread(float a, float b, float c) {
  const float near = (a + c) * (-1.0F / 6);
  const float far = a * (1.0F / 24) + c * (1.0F / 6);
  return {a * 0.25F,
          near - b * (1.0F / 6),
          near + b * (1.0F / 6),
          far + b * (1.0F / 12),
          far - b * (1.0F / 12),
          c};
}

// From [outputs][inputs][3][3] to panels for each point.
void pack(const Panels& panels, const float* plain, float* packed) {
  constexpr Size kAtOnce = 8;
  const Size all = panels.floats();
  parallel_for(
      panels.count() * panels.depth, 4 * kPoints * panels.width, [&](Size begin, Size end) {
        for (Size i = begin; i < end; ++i) {
          const Size panel = i / panels.depth;
          std::array<std::array<float, 64>, kPoints> points{};
          for (Size first = 0; first < panels.columns_in(panel); first += kAtOnce) {
            std::array<std::array<float, kAtOnce>, 9> g;
            for (Size n = 0; n < kAtOnce; ++n) {
              for (Size tap = 0; tap < 9; ++tap)
                g[tap][n] =
                    plain[((panel * panels.width + first + n) * panels.depth + i % panels.depth) *
                              9 +
                          tap];
            }
            for (Size n = 0; n < kAtOnce; ++n) {
              const std::array rows{spread(g[0][n], g[1][n], g[2][n]),
                                    spread(g[3][n], g[4][n], g[5][n]),
                                    spread(g[6][n], g[7][n], g[8][n])};
              for (Size x = 0; x < 6; ++x) {
                const std::array<float, 6> column = spread(rows[0][x], rows[1][x], rows[2][x]);
                for (Size y = 0; y < 6; ++y) points[y * 6 + x][first + n] = column[y];
              }
            }
          }
          for (Size point = 0; point < kPoints; ++point)
            std::copy_n(points[point].data(), panels.width,
                        packed + point * all + i * panels.width);
        }
      });
}

class Winograd {
 public:
  Winograd(Compiler& compiler, const Group& group, Places& places, Place result)
      : kernels_(*compiler.kernels()),
        in_(group.head->inputs[0].shape),
        out_(group.result().shape),
        window_(window_of(*group.head)),
        panels_(kernels_, in_.channels, out_.channels),
        segments_(segments_of({{0, in_.channels}})),
        function_(function_of(group)),
        across_(ceil_div(out_.width, 4)),
        per_image_(across_ * ceil_div(out_.height, 4)),
        tiles_(out_.batch * per_image_) {
    // A block's transforms should stay in the second cache, but each block reads all the weights.
    const Size each = std::clamp<Size>(3584 / (in_.channels + out_.channels), 24, 96) *
                      (panels_.floats() > 32768 ? 2 : 1);
    blocks_ = ceil_div(tiles_, each);
    apart_ = tiles_ >= 18 * compiler.threads() && blocks_ >= compiler.threads();
    if (apart_) blocks_ = round_up(blocks_, compiler.threads());
    // An odd number of cache lines, or the 36 would evict each other.
    const auto stride = [&](Size channels) {
      return round_up(ceil_div(tiles_, blocks_) * channels, 32) + 16;
    };
    in_stride_ = stride(in_.channels);
    out_stride_ = stride(out_.channels);

    const Repacking packing{
        "winograd",
        {in_.channels, out_.channels, panels_.width},
        kPoints * panels_.floats() * sizeof(float),
        [panels = panels_](const float* plain, float* packed) { pack(panels, plain, packed); }};
    x_ = places.add(compiler, group.head->inputs.data(), Layout::channels_last);
    weights_ = places.add(compiler.packed(group.head->inputs[1], packing));
    bias_ = places.add(compiler, bias_of(group));
    residual_ = places.add(compiler, group.residual, Layout::channels_last);
    memory_ = places.add(
        compiler.floats(kPoints * (in_stride_ + out_stride_) * (apart_ ? compiler.threads() : 1)));
    y_ = places.add(result);
  }

  // Each thread takes whole blocks if there are enough. Otherwise they share each block's three
  // stages.
  void operator()(Data data, dnnl::stream& /*stream*/) const {
    parallel_for(blocks_, apart_ ? INT32_MAX : 0, [&](Size begin, Size end, int thread) {
      for (Size block = begin; block < end; ++block) {
        const Size first = tiles_ * block / blocks_;
        compute(data, first, tiles_ * (block + 1) / blocks_ - first,
                memory_(data) + thread * kPoints * (in_stride_ + out_stride_));
      }
    });
  }

 private:
  void compute(Data data, Size first, Size count, float* inputs) const {
    float* outputs = inputs + kPoints * in_stride_;
    const auto row_of = [&](Size i) { return (first + i) % per_image_ / across_ * 4; };
    const auto column_of = [&](Size i) { return (first + i) % across_ * 4; };
    parallel_for(count, 2 * kPoints * in_.channels, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        kernels_.tile_in({in_.height, in_.width, in_.channels, row_of(i) - window_.top,
                          column_of(i) - window_.left, inputs + i * in_.channels, in_stride_},
                         x_(data) + (first + i) / per_image_ * in_.floats());
      }
    });
    parallel_for(kPoints, count * panels_.floats() / 16, [&](Size begin, Size end) {
      Rows<const float> rows;
      Rows<float> outs;
      for (Size point = begin; point < end; ++point) {
        fill<const float>(rows, count, inputs + point * in_stride_, in_.channels);
        fill(outs, count, outputs + point * out_stride_, out_.channels);
        for (Size panel = 0; panel < panels_.count(); ++panel) {
          const Size column = panel * panels_.width;
          kernels_.multiply({std::span(rows).first(count), segments_,
                             weights_(data) + point * panels_.floats() + column * panels_.depth,
                             panels_.width, panels_.columns_in(panel), outs.data(), column});
        }
      }
    });
    parallel_for(count, 2 * kPoints * out_.channels, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        const Size image = (first + i) / per_image_ * out_.floats();
        kernels_.tile_out({out_.height, out_.width, out_.channels, row_of(i), column_of(i),
                           outputs + i * out_.channels, out_stride_},
                          y_(data) + image, bias_(data), past(residual_(data), image), function_);
      }
    });
  }

  const vector::Kernels& kernels_;
  Image in_;
  Image out_;
  vector::Window window_;
  Panels panels_;
  std::vector<vector::Segment> segments_;
  vector::Function function_;
  Size across_;  // These three count tiles.
  Size per_image_;
  Size tiles_;
  Size blocks_;
  bool apart_;
  Size in_stride_;
  Size out_stride_;
  Places::Slot x_, weights_, bias_, residual_, memory_, y_;
};

}  // namespace

// The batch has no say, so that the weights are held in one form.
std::optional<View> winograd(Compiler& compiler, const Group& group) {
  const vector::Window window = window_of(*group.head);
  const Image in(group.head->inputs[0].shape);
  const Image out(group.result().shape);
  const Size lanes = compiler.kernels()->lanes;
  const bool fits =
      window.height == 3 && window.width == 3 &&
      window.row_step * window.column_step * window.dilation_y * window.dilation_x == 1 &&
      in.channels % lanes == 0 && out.channels % lanes == 0;
  // Few channels don't repay the transforms, nor few pixels the reading of the weights.
  const bool pays = std::min(in.channels, out.channels) >= 16 &&
                    std::min(out.height, out.width) >= 10 &&
                    in.channels * out.channels <= 512 * 512;
  if (!fits || !pays) return std::nullopt;
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(group.result().shape));
  Places places;
  Winograd kernel(compiler, group, places, result.place);
  compiler.add_kernel("winograd", places.all, std::move(kernel));
  return result;
}

}  // namespace stepdown::onednn::own
