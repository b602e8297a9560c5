#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::onednn::own {

// All of nearly one width, since a narrow panel is slower for each column.
Panels::Panels(const vector::Kernels& kernels, Size term_count, Size column_count)
    : depth(term_count),
      columns(column_count),
      width(round_up(ceil_div(columns, ceil_div(columns, kernels.widest_panel)), kernels.lanes)) {}

void Panels::pack(const float* plain, Size column_step, std::span<const Size> offsets,
                  float* packed) const {
  constexpr Size kAtOnce = 8;  // Columns, each of which may be a stream of its own.
  parallel_for(count(), 4 * depth * width, [&](Size begin, Size end) {
    for (Size panel = begin; panel < end; ++panel) {
      const float* from = plain + panel * width * column_step;
      float* to = packed + panel * depth * width;
      const Size real = columns_in(panel);
      for (Size k = 0; k < depth && (column_step == 1 || real < width); ++k) {
        if (column_step == 1) std::copy_n(from + offsets[k], real, to + k * width);
        std::fill(to + k * width + real, to + (k + 1) * width, 0.0F);
      }
      for (Size first = 0; column_step != 1 && first < real; first += kAtOnce) {
        const auto move = [&](auto count) {
          for (Size k = 0; k < depth; ++k) {
            for (Size n = 0; n < count; ++n)
              to[k * width + first + n] = from[(first + n) * column_step + offsets[k]];
          }
        };
        real - first >= kAtOnce ? move(std::integral_constant<Size, kAtOnce>())
                                : move(real - first);
      }
    }
  });
}

Repacking Panels::packing(Size column_step, Size inner, Size inner_step, Size outer_step) const {
  return {"panels",
          {depth, columns, width, column_step, inner, inner_step, outer_step},
          floats() * sizeof(float),
          [=, panels = *this](const float* plain, float* packed) {
            Shape offsets(static_cast<std::size_t>(panels.depth));
            for (Size k = 0; k < panels.depth; ++k)
              offsets[k] = k / inner * outer_step + k % inner * inner_step;
            panels.pack(plain, column_step, offsets, packed);
          }};
}

std::vector<vector::Segment> segments_of(const std::vector<vector::Segment>& runs) {
  constexpr Size kLongest = 1024;
  std::vector<vector::Segment> segments;
  for (const auto& [offset, length] : runs) {
    const Size piece = round_up(ceil_div(length, ceil_div(length, kLongest)), 16);
    for (Size done = 0; done < length; done += piece)
      segments.push_back({offset + done, std::min(piece, length - done)});
  }
  return segments;
}

vector::Window window_of(const Window& window, const Shape& kernel) {
  const auto down = [&](const Shape& values, Size otherwise) {
    return kernel.size() > 1 ? values[0] : otherwise;
  };
  return {down(kernel, 1),
          kernel.back(),
          down(window.strides, 1),
          window.strides.back(),
          down(window.dilations, 0) + 1,
          window.dilations.back() + 1,
          down(window.before, 0),
          window.before.back()};
}

vector::Window window_of(const Node& convolution) {
  const Shape& weights = convolution.inputs[1].shape;
  return window_of(Window::of(convolution), {weights.begin() + 2, weights.end()});
}

const Value* bias_of(const Group& group) {
  return group.head->inputs.size() > 2 ? &group.head->inputs[2] : group.bias;
}

}  // namespace stepdown::onednn::own
