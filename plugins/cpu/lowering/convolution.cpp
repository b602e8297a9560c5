// Dense layers, and convolutions as products whose rows are the windows where they lie.

#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::onednn::own {
namespace {

// Where the rows on the left start: three nested runs of them.
struct Grid {
  Size rows;
  Size height = 1;
  Size width = INT64_MAX;
  Size image_step = 0;
  Size row_step = 0;
  Size column_step;

  void fill(Rows<const float>& starts, const float* base, Size first, Size count) const {
    Size column = first % width;
    Size row = first / width % height;
    const float* image = base + first / width / height * image_step;
    for (Size i = 0; i < count; ++i) {
      starts[i] = image + row * row_step + column * column_step;
      if (++column < width) continue;
      column = 0;
      if (++row == height) row = 0, image += image_step;
    }
  }
};

// The rows of a block stay in the second cache while the panels pass, and the panels are few enough
// reads from further away.
Size count_blocks(const Grid& grid, const Panels& panels, Size threads) {
  const Size each =
      std::clamp<Size>(98304 / std::min(grid.column_step * 2, panels.depth), 96, kMaxRows);
  const Size blocks = ceil_div(grid.rows, each);
  const bool is_even = panels.count() % threads == 0 && grid.rows < panels.columns;
  return is_even || grid.rows < 12 * threads || blocks * panels.count() > 16 * threads
             ? blocks
             : round_up(blocks, threads);
}

Repacking repeating(Size count, Size times) {
  return {"repeated",
          {count, times},
          count * times * sizeof(float),
          [=](const float* plain, float* packed) {
            for (Size i = 0; i < times; ++i) std::copy_n(plain, count, packed + i * count);
          }};
}

View multiply(Compiler& compiler, const Group& group, Place source, const Grid& grid,
              std::vector<vector::Segment> segments, const Panels& panels, const Repacking& packing,
              Layout (*layout)(const Shape&), Size pixels = 1) {
  View result = compiler.allocate(STEPDOWN_FLOAT32, layout(group.result().shape));
  Places places;
  const Places::Slot x = places.add(source);
  const Places::Slot weights = places.add(compiler.packed(group.head->inputs[1], packing));
  const Places::Slot bias =
      pixels > 1 && bias_of(group) != nullptr
          ? places.add(compiler.packed(*bias_of(group), repeating(panels.columns / pixels, pixels)))
          : places.add(compiler, bias_of(group));
  const Places::Slot residual = places.add(compiler, group.residual, layout);
  const Places::Slot y = places.add(result.place);
  auto kernel = [=, &kernels = *compiler.kernels(), segments = std::move(segments),
                 function = function_of(group),
                 blocks = count_blocks(grid, panels, compiler.threads())](
                    Data data, dnnl::stream& /*stream*/) {
    const Size count = panels.count();
    parallel_for(blocks * count, (grid.rows / blocks + 16) * panels.depth * panels.width / 16,
                 [&](Size begin, Size end) {
                   Rows<const float> starts;
                   Rows<const float> addends;
                   Rows<float> outs;
                   for (Size block = begin / count; block * count < end; ++block) {
                     const Size first = grid.rows * block / blocks;
                     const Size rows = grid.rows * (block + 1) / blocks - first;
                     grid.fill(starts, x(data), first, rows);
                     fill(outs, rows, y(data) + first * panels.columns, panels.columns);
                     if (residual(data) != nullptr)
                       fill<const float>(addends, rows, residual(data) + first * panels.columns,
                                         panels.columns);
                     for (Size panel = std::max<Size>(begin - block * count, 0);
                          panel < std::min(end - block * count, count); ++panel) {
                       const Size column = panel * panels.width;
                       kernels.multiply(
                           {std::span(starts).first(rows), segments,
                            weights(data) + column * panels.depth, panels.width,
                            panels.columns_in(panel), outs.data(), column, past(bias(data), column),
                            residual(data) != nullptr ? addends.data() : nullptr, function});
                     }
                   }
                 });
  };
  compiler.add_kernel("product", places.all, std::move(kernel));
  return result;
}

// A copy with the channels last and a border of zeros, `top` and `left` wide on those sides.
Place bordered(Compiler& compiler, const Value& value, const Image& to, Size top, Size left) {
  const View view = compiler.strided(value);
  const Shape& steps = view.layout.strides;
  const Place place = compiler.floats(to.batch * to.floats());
  auto kernel = [=, from = Image(value.shape), image_step = steps[0], channel_step = steps[1],
                 row_step = steps.end()[-2],
                 column_step = steps.back()](Data data, dnnl::stream& /*stream*/) {
    const Size channels = to.channels;
    const Size pixels = std::clamp<Size>(to.width - left, 0, from.width);
    parallel_for(to.batch * to.height, 2 * to.width * channels, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        const Size row = i % to.height - top;
        float* out = reinterpret_cast<float*>(data[0]) + i * to.width * channels;
        const Size copied = row >= 0 && row < from.height ? pixels : 0;
        const Size before = std::min(left, to.width) * channels;
        std::fill(out, out + before, 0.0F);
        std::fill(out + before + copied * channels, out + to.width * channels, 0.0F);
        if (copied == 0) continue;
        const float* in =
            reinterpret_cast<const float*>(data[1]) + i / to.height * image_step + row * row_step;
        if ((channel_step == 1 || channels == 1) && column_step == channels) {
          std::copy_n(in, copied * channels, out + before);
          continue;
        }
        for (Size channel = 0; channel < channels; ++channel) {
          for (Size x = 0; x < copied; ++x)
            out[before + x * channels + channel] = in[channel * channel_step + x * column_step];
        }
      }
    });
  };
  compiler.add_kernel("border", {place, view.place}, kernel);
  return place;
}

// A layer with few channels fills its vectors by computing several neighbouring pixels as one, from
// a wider window.
Size pixels_at_once(const Group& group, const vector::Kernels& kernels) {
  const vector::Window window = window_of(*group.head);
  const Image out(group.result().shape);
  const Size depth = window.height * group.head->inputs[0].shape[1];
  if (2 * out.channels > kernels.lanes || window.dilation_x > 1) return 1;
  const auto cost = [&](Size pixels) {  // In quarters of a multiplication.
    const Size terms = depth * (window.width + (pixels - 1) * window.column_step);
    return (terms * std::max<Size>(4 * ceil_div(pixels * out.channels, kernels.lanes), 5) + 200) *
           (out.width / pixels);
  };
  Size best = 1;
  for (Size pixels = 2; pixels * out.channels <= 2 * kernels.lanes; ++pixels) {
    if (out.width % pixels == 0 && cost(pixels) < cost(best)) best = pixels;
  }
  return best;
}

// Each pixel's columns hold the weights under its own part of the wide window, and zeros elsewhere.
Repacking widening(const Panels& panels, const vector::Window& window, Size inputs, Size pixels) {
  return {"wide",
          {panels.depth, panels.columns, panels.width, inputs, pixels, window.height,
           window.column_step},
          panels.floats() * sizeof(float),
          [=](const float* plain, float* packed) {
            const Size outputs = panels.columns / pixels;
            const Size wide = panels.depth / inputs / window.height;
            std::fill_n(packed, panels.floats(), 0.0F);
            for (Size i = 0; i < outputs * inputs * window.height * window.width; ++i) {
              const Size y = i / window.width % window.height;
              const Size pair = i / window.width / window.height;
              for (Size pixel = 0; pixel < pixels; ++pixel) {
                const Size term =
                    (y * wide + pixel * window.column_step + i % window.width) * inputs +
                    pair % inputs;
                packed[term * panels.width + pixel * outputs + pair / inputs] = plain[i];
              }
            }
          }};
}

}  // namespace

View dense_layer(Compiler& compiler, const Group& group, const View& rows) {
  const Node& node = *group.head;
  const Panels panels(*compiler.kernels(), rows.shape().back(), node.output.shape.back());
  const bool transposed = node.attributes.integer(STEPDOWN_ATTR_TRANSPOSE_B) != 0;
  return multiply(
      compiler, group, rows.place,
      {.rows = node.output.count() / panels.columns, .column_step = panels.depth},
      segments_of({{0, panels.depth}}), panels,
      panels.packing(transposed ? panels.depth : 1, 1, 0, transposed ? 1 : panels.columns),
      Layout::row_major);
}

View convolution(Compiler& compiler, const Group& group) {
  const Node& node = *group.head;
  if (is_depthwise(node)) return depthwise(compiler, group);
  if (const std::optional<View> result = winograd(compiler, group)) return *result;

  const Value& input = node.inputs[0];
  const vector::Window window = window_of(node);
  const Image out(node.output.shape);
  Image in(input.shape);
  const Size height =
      (out.height - 1) * window.row_step + (window.height - 1) * window.dilation_y + 1;
  const Size width =
      (out.width - 1) * window.column_step + (window.width - 1) * window.dilation_x + 1;
  Place source = compiler.view(input).place;
  if (window.top != 0 || window.left != 0 || height > in.height || width > in.width ||
      !compiler.view(input).layout.same_as(Layout::channels_last(input.shape))) {
    in.height = height;
    in.width = width;
    source = bordered(compiler, input, in, window.top, window.left);
  }

  const Size line = in.width * in.channels;
  const Size pixels = pixels_at_once(group, *compiler.kernels());
  const Size wide = window.width + (pixels - 1) * window.column_step;
  std::vector<vector::Segment> runs;
  for (Size y = 0; y < window.height; ++y) {
    for (Size x = 0; x < wide; ++x) {
      if (x == 0 || window.dilation_x > 1)
        runs.push_back({y * window.dilation_y * line + x * window.dilation_x * in.channels, 0});
      runs.back().length += in.channels;
    }
  }
  const Size taps = window.height * wide;
  const Panels panels(*compiler.kernels(), taps * in.channels, out.channels * pixels);
  const Grid grid{out.batch * out.height * out.width / pixels,
                  out.height,
                  out.width / pixels,
                  in.floats(),
                  window.row_step * line,
                  window.column_step * in.channels * pixels};
  return multiply(compiler, group, source, grid, segments_of(runs), panels,
                  pixels > 1 ? widening(panels, window, in.channels, pixels)
                             : panels.packing(panels.depth, in.channels, taps, 1),
                  Layout::channels_last, pixels);
}

}  // namespace stepdown::onednn::own
