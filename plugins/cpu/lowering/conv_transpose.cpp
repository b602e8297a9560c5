// A transposed convolution, as plain ones. Cut its full result into cells of stride x stride
// pixels. An input pixel then reaches a few neighbouring cells, so each cell is an ordinary
// convolution of the input, whose window has kernel / stride taps along each axis.
//
// With the channels last, one row of a cell is one run of memory. So there is a product for each
// row of the result: it has a row for each cell, and a column for each pixel and channel of that.

#include <algorithm>

#include "plugins/cpu/lowering/convolutions.hpp"
#include "plugins/cpu/lowering/gemm.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/padding.hpp"

namespace stepdown::cpu {
namespace {

// Along one axis.
struct Cells {
  Cells(Size kernel, Size stride, Size pad, Size out_size)
      : size(stride),
        taps(kernel / size),
        first(pad / size),
        count(ceil_div(pad + out_size, size) - first),
        skipped(pad % size) {}

  // What the first cell's window has before the input.
  [[nodiscard]] Size padding() const { return taps - 1 - first; }
  [[nodiscard]] Size padded_size() const { return count + taps - 1; }

  Size size;
  Size taps;
  Size first;  // These two are of the cells that the result overlaps.
  Size count;
  Size skipped;  // The first one's pixels that are not in the result.
};

struct CellGrid {
  CellGrid(const Window2d& window, const Image& out)
      : y(window.height, window.stride_y, window.pad_top, out.height),
        x(window.width, window.stride_x, window.pad_left, out.width) {}

  Cells y;
  Cells x;
};

// From [input][output][kernel y][kernel x] to a matrix for each row of a cell, whose terms are
// [tap y][tap x][input], and whose columns are [pixel][output].
Packing cell_weights(const Panels& panels, const CellGrid& cells, Size inputs, Size outputs) {
  const Cells y = cells.y;
  const Cells x = cells.x;
  const Size filter = y.taps * y.size * x.taps * x.size;
  const auto pack = [=](const float* plain, float* packed) {
    // The first tap of a window has the last weights.
    const Size kernel_width = x.taps * x.size;
    const Size first = (y.taps - 1) * y.size * kernel_width + (x.taps - 1) * x.size;
    const Shape terms = offsets_of(
        {{y.taps, -y.size * kernel_width}, {x.taps, -x.size}, {inputs, outputs * filter}});
    const Shape columns = offsets_of({{x.size, 1}, {outputs, filter}});
    parallel_for(y.size * panels.depth, 4 * panels.columns, [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i) {
        const Size row = i / panels.depth;
        const Size term = i % panels.depth;
        const float* from = plain + first + row * kernel_width + terms[term];
        for (Size panel = 0; panel < panels.count(); ++panel) {
          float* to = packed + row * panels.floats() + panels.offset(panel) + term * panels.width;
          const Size* offsets = &columns[panels.first_column(panel)];
          const Size used = panels.columns_in(panel);
          for (Size n = 0; n < panels.width; ++n) to[n] = n < used ? from[offsets[n]] : 0;
        }
      }
    });
  };
  const Shape sizes{panels.width, inputs, outputs, y.taps, x.taps, y.size, x.size};
  return float_packing("cells", sizes, y.size * panels.floats(), pack);
}

std::optional<Place> cell_bias(Compiler& compiler, const Group& group, Size pixels) {
  if (group.bias == nullptr) return std::nullopt;
  return compiler.packed(*group.bias, repeated_floats(group.bias->count(), pixels));
}

View lower_by_cells(Compiler& compiler, const Group& group, const CellGrid& cells) {
  const plugin::Node& node = *group.head;
  const std::size_t rank = node.output.shape.size();
  const Image in(node.inputs[0].shape);
  const Image out(node.output.shape);
  const Cells y = cells.y;
  const Cells x = cells.x;

  const View input = padded_with_zeros(
      compiler, compiler.view(node.inputs[0]), for_rank(rank, {0, 0, y.padding(), x.padding()}),
      Layout::channels_last(
          for_rank(rank, {in.batch, in.channels, y.padded_size(), x.padded_size()})));
  const Image padded(input.shape());
  const View all_cells = compiler.allocate(
      STEPDOWN_FLOAT32, Layout::channels_last(for_rank(
                            rank, {out.batch, out.channels, y.count * y.size, x.count * x.size})));
  const Image whole(all_cells.shape());

  std::vector<Segment> runs;
  for (Size tap = 0; tap < y.taps; ++tap)
    runs.push_back({tap * padded.row_floats(), x.taps * in.channels});
  const Panels panels(*compiler.kernels(), y.taps * x.taps * in.channels, x.size * out.channels);
  const auto item_of_row = [=](Size i) {
    const Size image = i / out.height;
    const Size row = i % out.height + y.skipped;
    return GemmItem{.left_offset = image * padded.floats() + row / y.size * padded.row_floats(),
                    .right_matrix = row % y.size,
                    .result_offset = image * whole.floats() + row * whole.row_floats()};
  };
  const Packing packing = cell_weights(panels, cells, in.channels, out.channels);
  add_gemm(compiler, {.left = input.place,
                      .grid = RowGrid::of_matrix(x.count, in.channels),
                      .segments = segments_of(runs),
                      .right = compiler.packed(node.inputs[1], packing),
                      .panels = panels,
                      .result = all_cells.place,
                      .result_stride = panels.columns,
                      .bias = cell_bias(compiler, group, x.size),
                      .batch = out.batch * out.height,
                      .item = item_of_row,
                      .name = "transposed convolution"});
  return all_cells.part(for_rank(rank, {0, 0, y.skipped, x.skipped}), node.output.shape);
}

}  // namespace

View lower_conv_transpose(Compiler& compiler, const Group& group) {
  // A row of fewer cells would not repay reading the weights.
  constexpr Size kMinCellsPerRow = 12;
  const plugin::Node& node = *group.head;
  const Window2d window = Window::of(node).in_2d();
  const CellGrid cells(window, Image(node.output.shape));
  const bool is_plain = node.attributes.integer(STEPDOWN_ATTR_GROUPS) == 1 &&
                        window.dilation_y == 1 && window.dilation_x == 1;
  const bool fills_cells =
      window.height % window.stride_y == 0 && window.width % window.stride_x == 0;
  const bool has_long_rows = cells.x.count >= kMinCellsPerRow || cells.y.count == 1;
  if (is_plain && fills_cells && has_long_rows) return lower_by_cells(compiler, group, cells);
  return lower_by_taps(compiler, group);
}

}  // namespace stepdown::cpu
