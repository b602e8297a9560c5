// Quantised convolutions with one group, as products of 8-bit integers with a row for each output
// pixel. A task gathers the windows of a block of pixels into the form that the kernel reads, and
// multiplies them while they are in the cache.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "plugins/cpu/lowering/convolutions.hpp"
#include "plugins/cpu/lowering/integer_rows.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/padding.hpp"
#include "plugins/cpu/lowering/strips.hpp"
#include "plugins/cpu/lowering/window.hpp"

namespace stepdown::cpu {
namespace {

// One output channel's weights, from [input][tap] to its lane of a strip, whose terms are
// [tap][input]. `terms` is room for whole words, and has zeros past the depth.
void pack_filter(const Strips& strips, const std::int8_t* filter, Size taps,
                 std::vector<std::int8_t>& terms, std::uint8_t* lane) {
  const Size inputs = strips.depth / taps;
  std::int8_t* next = terms.data();
  if (taps == 1) std::copy_n(filter, inputs, next);
  for (Size tap = 0; taps > 1 && tap < taps; ++tap) {
    for (Size input = 0; input < inputs; ++input) *next++ = filter[input * taps + tap];
  }

  constexpr std::uint32_t kShiftOfEachByte = 0x01010101U * kWeightShift;
  const Size word_stride = strips.lanes * kTermsPerWord;
  const Size words = strips.words;
  const std::int8_t* from = terms.data();
  for (Size i = 0; i < words; ++i) {
    std::uint32_t word = 0;
    std::memcpy(&word, from + i * kTermsPerWord, sizeof word);
    word ^= kShiftOfEachByte;
    std::memcpy(lane + i * word_stride, &word, sizeof word);
  }
  const std::int32_t sum = std::accumulate(filter, filter + strips.depth, 0);
  std::memcpy(lane + words * word_stride, &sum, sizeof sum);
}

Packing filter_strips(const Strips& strips, Size taps) {
  const auto pack = [=](const void* plain, void* packed) {
    parallel_for(strips.count, strips.bytes_each, [&](Size begin, Size end) {
      std::vector<std::int8_t> terms(strips.words * kTermsPerWord);
      for (Size strip = begin; strip < end; ++strip) {
        std::uint8_t* to = static_cast<std::uint8_t*>(packed) + strip * strips.bytes_each;
        const Size first = strip * strips.lanes;
        const Size used_lanes = std::min(strips.lanes, strips.columns - first);
        if (used_lanes < strips.lanes) std::fill_n(to, strips.bytes_each, 0);
        for (Size lane = 0; lane < used_lanes; ++lane) {
          const auto* filter =
              static_cast<const std::int8_t*>(plain) + (first + lane) * strips.depth;
          pack_filter(strips, filter, taps, terms, to + lane * kTermsPerWord);
        }
      }
    });
  };
  return {.name = "filter strips",
          .sizes = {strips.depth, strips.columns, strips.lanes, taps},
          .bytes = static_cast<std::uint64_t>(strips.bytes()),
          .pack = pack};
}

// With its channels last, and such that every window lies whole in it. The real number 0 is the
// zero point.
View padded_bytes(Compiler& compiler, const plugin::Node& node, const Window2d& window) {
  const std::size_t rank = node.output.shape.size();
  const Image in(node.inputs[0].shape);
  const Image out(node.output.shape);
  const Size height = (out.height - 1) * window.stride_y + window.extent_y();
  const Size width = (out.width - 1) * window.stride_x + window.extent_x();
  const Shape shape = for_rank(
      rank, {in.batch, in.channels, std::max(height, in.height), std::max(width, in.width)});
  return padded(compiler, compiler.view(node.inputs[0]),
                for_rank(rank, {0, 0, window.pad_top, window.pad_left}),
                Layout::channels_last(shape), compiler.view(node.inputs[2]));
}

class QuantisedConvolutionKernel {
 public:
  QuantisedConvolutionKernel(Compiler& compiler, const Group& group, const View& input,
                             const View& result, Operands& operands)
      : kernels_(compiler.kernels()->integers),
        activate_(group.activation != nullptr ? compiler.functions().activate : nullptr),
        activation_(activation_of(group)),
        in_(input.shape()),
        out_(result.shape()),
        window_(Window::of(*group.head).in_2d()),
        strips_(*compiler.kernels(), window_.height * window_.width * in_.channels, out_.channels),
        pixels_(out_.batch * out_.height * out_.width),
        row_bytes_(round_up(strips_.depth, kCacheLineBytes) | kCacheLineBytes) {
    const Size threads = compiler.threads();
    blocks_ = ceil_div(pixels_, kMinBlockRows);
    // With few pixels the time goes on reading the weights, so each thread reads only some.
    const bool has_few_pixels = blocks_ < threads && out_.channels >= threads * kMaxPanelWidth;
    column_parts_ = has_few_pixels ? threads : 1;
    if (!has_few_pixels) blocks_ = std::min(round_up(blocks_, threads), pixels_);

    const std::vector<plugin::Value>& inputs = group.head->inputs;
    const Packing packing = filter_strips(strips_, window_.height * window_.width);
    x_ = operands.add<std::uint8_t>(input.place);
    weights_ = operands.add<std::uint8_t>(compiler.packed(inputs[1], packing));
    zero_point_ = operands.add<std::uint8_t>(compiler.view(inputs[2]).place);
    scale_ = operands.add(compiler.row_major(inputs[3]).place);
    bias_ = operands.add(compiler.row_major(inputs[4]).place);
    residual_ = operands.add(residual_of(compiler, group, result.layout));
    const Size all_rows = threads * ceil_div(pixels_, blocks_);
    windows_ = operands.add<std::uint8_t>(compiler.scratch(all_rows * row_bytes_));
    row_memory_ = IntegerRowMemory(compiler, operands, all_rows, row_bytes_);
    result_ = operands.add(result.place);
  }

  void operator()(Addresses at) const {
    const Size tasks = blocks_ * column_parts_;
    const Size work = pixels_ * strips_.words * out_.channels / kMultipliesPerWork;
    parallel_for(tasks, work / tasks, [&](Size begin, Size end, int thread) {
      std::array<IntegerRow, kMinBlockRows> rows;
      for (Size task = begin; task < end; ++task) {
        const Range pixels = part_of(pixels_, task / column_parts_, blocks_);
        const std::span block = std::span(rows).first(pixels.size());
        prepare_rows(at, pixels, thread * ceil_div(pixels_, blocks_), block);
        multiply(at, block, pixels.begin, task % column_parts_);
      }
    });
  }

 private:
  // Where the window's terms lie side by side: in the input, or else gathered into `room`.
  const std::uint8_t* window_of(Addresses at, Size pixel, std::uint8_t* room) const {
    const Size row = pixel / out_.width;
    const Size top = row / out_.height * in_.height + row % out_.height * window_.stride_y;
    const Size left = pixel % out_.width * window_.stride_x;
    const std::uint8_t* corner = x_(at, (top * in_.width + left) * in_.channels);
    const Size taps_per_run = window_.dilation_x == 1 ? window_.width : 1;
    const Size run = taps_per_run * in_.channels;
    if (run == strips_.depth) return corner;

    std::uint8_t* next = room;
    for (Size y = 0; y < window_.height; ++y) {
      for (Size x = 0; x < window_.width; x += taps_per_run) {
        const Size tap = y * window_.dilation_y * in_.width + x * window_.dilation_x;
        next = std::copy_n(corner + tap * in_.channels, run, next);
      }
    }
    return room;
  }

  void prepare_rows(Addresses at, Range pixels, Size first_row, std::span<IntegerRow> rows) const {
    // All are gathered first, since reading what was just written in other sizes stalls the CPU.
    std::array<const std::uint8_t*, kMinBlockRows> windows{};
    for (Size i = 0; i < pixels.size(); ++i)
      windows[i] = window_of(at, pixels.begin + i, windows_(at, (first_row + i) * row_bytes_));
    for (Size i = 0; i < pixels.size(); ++i) {
      rows[i] = row_memory_.room_for(at, first_row + i);
      kernels_.prepare_row(windows[i], strips_.depth, *zero_point_(at), rows[i]);
    }
  }

  void multiply(Addresses at, std::span<const IntegerRow> rows, Size first_pixel, Size part) const {
    const Range panels = part_of(ceil_div(out_.channels, kMaxPanelWidth), part, column_parts_);
    const Size column = panels.begin * kMaxPanelWidth;
    const Size columns = std::min(panels.end * kMaxPanelWidth, out_.channels) - column;
    const Size corner = first_pixel * out_.channels + column;
    kernels_.multiply({.rows = rows,
                       .words = strips_.words,
                       .zero_point = *zero_point_(at),
                       .strips = weights_(at, strips_.offset_of(column)),
                       .strip_bytes = strips_.bytes_each,
                       .columns = columns,
                       .scale = scale_(at, column),
                       .bias = bias_(at, column),
                       .residual = residual_(at, corner),
                       .out = result_(at, corner),
                       .out_stride = out_.channels});
    for (Size row = 0; activate_ != nullptr && row < std::ssize(rows); ++row) {
      float* sums = result_(at, corner + row * out_.channels);
      activate_(activation_, sums, sums, columns);
    }
  }

  const IntegerKernels& kernels_;
  decltype(FunctionKernels::activate) activate_;  // Null without an activation.
  Activation activation_;
  Image in_;  // With its padding.
  Image out_;
  Window2d window_;
  Strips strips_;
  Size pixels_;
  Size row_bytes_;  // An odd number of cache lines.
  Size blocks_;
  Size column_parts_;
  Operand<std::uint8_t> x_;
  Operand<std::uint8_t> weights_;
  Operand<std::uint8_t> zero_point_;
  Operand<> scale_;
  Operand<> bias_;
  Operand<> residual_;
  Operand<std::uint8_t> windows_;  // These two have a block's rows for each thread.
  IntegerRowMemory row_memory_;
  Operand<> result_;
};

}  // namespace

std::optional<Reason> refuse_quantised_convolution(const plugin::Node& node) {
  const plugin::Value& weights = node.inputs[1];
  const bool is_plain = node.attributes.integer(STEPDOWN_ATTR_GROUPS) == 1 &&
                        weights.shape.size() <= 4 && weights.constant != 0;
  if (!is_plain) {
    return plugin::unsupported("groups, three spatial axes or weights that are computed",
                               "none of those");
  }
  if (std::optional<Reason> reason = refuse_large_padding(node)) return reason;
  return refuse_long_sums(weights.count() / weights.shape[0]);
}

View lower_quantised_convolution(Compiler& compiler, const Group& group) {
  const View input = padded_bytes(compiler, *group.head, Window::of(*group.head).in_2d());
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::channels_last(group.result().shape));
  Operands operands;
  const QuantisedConvolutionKernel kernel(compiler, group, input, result, operands);
  compiler.add_kernel("integer product", operands.places(), kernel);
  return result;
}

}  // namespace stepdown::cpu
