// Cutting a layer into pieces, each of which is a smaller layer that oneDNN runs on one thread.
#pragma once

#include "plugins/onednn/compiler.hpp"

namespace stepdown::onednn {

// One for each thread, unless the node has too little work for that.
Size count_pieces(const Compiler& compiler, const plugin::Node& node);

// [0, whole) in at most `pieces` ranges. All but the last have one size, which is a multiple of
// `unit`, so that they can share a primitive.
std::vector<cpu::Range> cut_evenly(Size whole, Size pieces, Size unit = 1);

// The part of a view that lies in `range` along one axis.
View part_along(const View& view, std::size_t axis, cpu::Range range);

// A convolution between two dense tensors whose channels are last.
struct Convolution {
  View input;
  View output;
  Window window;
  bool is_transposed = false;

  // Whether one primitive serves both.
  [[nodiscard]] bool is_like(const Convolution& other) const;
};

// Into runs of whole images if the batch divides well, and otherwise each image into bands of rows.
std::vector<Convolution> cut_convolution(const Convolution& whole, Size pieces);

}  // namespace stepdown::onednn
