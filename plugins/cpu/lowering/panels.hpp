// What the lowerings to our own kernels share.
#pragma once

#include "plugins/cpu/lowering/layers.hpp"

namespace stepdown::onednn::own {

using plugin::Node;
using plugin::Value;
using vector::Size;
using Data = std::span<std::byte* const>;

constexpr Size ceil_div(Size whole, Size piece) { return (whole + piece - 1) / piece; }
constexpr Size round_up(Size whole, Size piece) { return ceil_div(whole, piece) * piece; }

// A step's places, of which some may be absent.
class Places {
 public:
  // Gives the address of its place in a run, or null.
  class Slot {
   public:
    explicit Slot(std::optional<std::size_t> index = {}) : index_(index) {}
    float* operator()(Data data) const {
      return index_ ? reinterpret_cast<float*>(data[*index_]) : nullptr;
    }

   private:
    std::optional<std::size_t> index_;
  };

  Slot add(Place place) {
    all.push_back(place);
    return Slot(all.size() - 1);
  }
  Slot add(Compiler& compiler, const Value* value,
           Layout (*layout)(const Shape&) = Layout::row_major) {
    return value != nullptr ? add(compiler.view(*value, layout(value->shape)).place) : Slot();
  }

  std::vector<Place> all;
};

// Null stays null.
inline const float* past(const float* start, Size count) {
  return start != nullptr ? start + count : nullptr;
}

// A matrix as the kernels want it on the right: cut into panels of columns, each [terms][width].
struct Panels {
  Panels(const vector::Kernels& kernels, Size term_count, Size column_count);

  [[nodiscard]] Size count() const { return ceil_div(columns, width); }
  [[nodiscard]] Size columns_in(Size panel) const {
    return std::min(width, columns - panel * width);
  }
  [[nodiscard]] Size floats() const { return count() * depth * width; }

  // Term k of column n is plain[n * column_step + offsets[k]].
  void pack(const float* plain, Size column_step, std::span<const Size> offsets,
            float* packed) const;
  // For terms that are `inner` times `outer`, with a step for each.
  [[nodiscard]] Repacking packing(Size column_step, Size inner, Size inner_step,
                                  Size outer_step) const;

  Size depth;
  Size columns;
  Size width;
};

// Runs of terms, with long ones cut so that a pass can end between them.
std::vector<vector::Segment> segments_of(const std::vector<vector::Segment>& runs);

// The kernels take rows by their addresses, so many at a time.
inline constexpr Size kMaxRows = 384;
template <class Float>
using Rows = std::array<Float*, kMaxRows>;

template <class Float>
void fill(Rows<Float>& rows, Size count, Float* first, Size step) {
  for (Size i = 0; i < count; ++i) rows[i] = first + i * step;
}

// An image with its channels last. One axis is an image of one row.
struct Image {
  explicit Image(const Shape& shape)
      : batch(shape[0]),
        channels(shape[1]),
        height(shape.size() > 3 ? shape[2] : 1),
        width(shape.back()) {}

  [[nodiscard]] Size floats() const { return height * width * channels; }

  Size batch, channels, height, width;
};

vector::Window window_of(const Window& window, const Shape& kernel);
vector::Window window_of(const Node& convolution);

const Value* bias_of(const Group& group);
inline vector::Function function_of(const Group& group) {
  return own_function(group.activation).value_or(vector::Function());
}

View depthwise(Compiler& compiler, const Group& group);
// Nothing unless it is the better way for this convolution.
std::optional<View> winograd(Compiler& compiler, const Group& group);

}  // namespace stepdown::onednn::own
