// The two factors of a matrix product, in the forms that the product kernel reads.
#pragma once

#include <array>

#include "plugins/cpu/compiler/weights.hpp"
#include "plugins/cpu/kernels/kernels.hpp"
#include "plugins/cpu/kernels/tuning.hpp"

namespace stepdown::cpu {

// Nested loops over a tensor, outermost first. {{2, 10}, {3, 1}} visits 0, 1, 2, 10, 11 and 12.
struct Stride {
  Size count;
  Size step;
};
using Walk = std::vector<Stride>;

Shape offsets_of(const Walk& walk);

// The offset of the element with this row-major index, in a tensor of this shape and these strides.
Size offset_at(Size index, std::span<const Size> shape, std::span<const Size> strides);

// Where the elements of some matrices lie in a tensor. An element's offset is the sum of its
// matrix's, its term's, and its column's.
struct MatrixSource {
  Walk matrices{};  // With no loop, there is one matrix.
  Walk terms;
  Size column_step;
};

// The right factor, [depth][columns], is cut into panels of columns. Each is stored as
// [depth][width], so that the kernel reads it from start to end. In bfloat16, a panel has a row
// for each pair of terms; `add_gemm` takes either form.
struct Panels {
  Panels(const VectorKernels& kernels, Size term_count, Size column_count,
         bool in_bfloat16 = false);

  // The rows of a panel as it is stored.
  [[nodiscard]] Size stored_depth() const {
    return bfloat16 != nullptr ? ceil_div(depth, 2) : depth;
  }

  [[nodiscard]] Size count() const { return ceil_div(columns, width); }
  [[nodiscard]] Size first_column(Size panel) const { return panel * width; }
  [[nodiscard]] Size columns_in(Size panel) const {
    return std::min(width, columns - first_column(panel));
  }
  [[nodiscard]] Size offset(Size panel) const { return panel * stored_depth() * width; }
  [[nodiscard]] Size floats() const { return offset(count()); }
  // The panels that a single row is best multiplied by at once.
  [[nodiscard]] Size for_one_row(const VectorKernels& kernels) const {
    return ceil_div(kRowVectors * kernels.lanes, width);
  }

  // Term k of column n is plain[term_offsets[k] + n * column_step].
  void pack(const float* plain, std::span<const Size> term_offsets, Size column_step,
            float* packed) const;
  // The matrices follow each other, `floats()` apart.
  [[nodiscard]] Packing packing(const MatrixSource& source) const;

  Size depth;
  Size columns;
  Size width;
  const Bfloat16Kernels* bfloat16;  // Null in float32.
};

// The left factor's terms, with long runs cut so that a pass can end between them.
std::vector<Segment> segments_of(const std::vector<Segment>& runs);

// The left factor's rows, and the result's.
template <class Float>
using RowPointers = std::array<Float*, kMaxRows>;

template <class Float>
void point_at_rows(RowPointers<Float>& rows, Size count, std::type_identity_t<Float>* first,
                   Size stride) {
  for (Size i = 0; i < count; ++i) rows[i] = first + i * stride;
}

// A whole product on one thread, with no bias, residual or activation.
void multiply_by_panels(const VectorKernels& kernels, std::span<const float* const> rows,
                        std::span<const Segment> segments, const Panels& panels,
                        const float* packed, float* const* out);

}  // namespace stepdown::cpu
