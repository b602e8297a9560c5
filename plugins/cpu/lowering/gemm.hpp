// The step behind dense layers, convolutions and batched products: a batch of matrix products of
// one size, shared out among the threads.
#pragma once

#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::cpu {

// Where the rows on the left start. For a convolution they are the corners of its windows, in a
// grid for each image. A plain matrix is one endless line of that grid.
struct RowGrid {
  static RowGrid of_matrix(Size rows, Size stride) { return {.rows = rows, .x_stride = stride}; }

  Size rows;
  Size height = 1;
  Size width = INT64_MAX;
  Size image_stride = 0;
  Size y_stride = 0;
  Size x_stride;
};

// Where one product of a batch lies.
struct GemmItem {
  Size left_offset = 0;
  Size right_matrix = 0;
  Size result_offset = 0;  // In the residual too.
  Size bias_offset = 0;
};

// result = activation(left x right + bias + residual), for each item.
struct Gemm {
  Place left;
  RowGrid grid;
  std::vector<Segment> segments;
  Place right;  // As `panels.packing` gives it.
  Panels panels;
  Place result;
  Size result_stride;  // From row to row.
  std::optional<Place> bias{};
  std::optional<Place> residual{};
  Activation activation{};
  Size batch = 1;
  std::function<GemmItem(Size index)> item = [](Size /*index*/) { return GemmItem(); };
  const char* name = "product";  // In traces.
};

void add_gemm(Compiler& compiler, Gemm gemm);

}  // namespace stepdown::cpu
