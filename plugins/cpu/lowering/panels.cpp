#include "plugins/cpu/lowering/panels.hpp"

#include <algorithm>

#include "plugins/cpu/threads/parallel.hpp"

namespace stepdown::cpu {
namespace {

constexpr Size kPackingWork = 4;  // For each float.

// Where the columns are far apart, each is a stream of its own. The CPU can follow about so many.
constexpr Size kColumnsAtOnce = 8;

// `Count` is a constant where it can be, so that the inner loop is unrolled.
template <class Count>
void gather_columns(const float* from, std::span<const Size> term_offsets, Size column_step,
                    Count count, float* to, Size width) {
  for (Size k = 0; k < std::ssize(term_offsets); ++k) {
    for (Size n = 0; n < count; ++n) to[k * width + n] = from[term_offsets[k] + n * column_step];
  }
}

void pack_panel(const float* from, std::span<const Size> term_offsets, Size column_step,
                Size columns, float* to, Size width) {
  const Size depth = std::ssize(term_offsets);
  if (columns < width) {
    for (Size k = 0; k < depth; ++k) std::fill_n(to + k * width + columns, width - columns, 0.0F);
  }
  if (column_step == 1) {
    for (Size k = 0; k < depth; ++k) std::copy_n(from + term_offsets[k], columns, to + k * width);
    return;
  }
  Size done = 0;
  for (; done + kColumnsAtOnce <= columns; done += kColumnsAtOnce) {
    constexpr std::integral_constant<Size, kColumnsAtOnce> kCount;
    gather_columns(from + done * column_step, term_offsets, column_step, kCount, to + done, width);
  }
  if (done < columns)
    gather_columns(from + done * column_step, term_offsets, column_step, columns - done, to + done,
                   width);
}

// A few terms at a time, which wait as floats in L1.
void pack_rounded_panel(const Bfloat16Kernels& kernels, const float* from,
                        std::span<const Size> term_offsets, Size column_step, Size columns,
                        float* to, Size width) {
  constexpr Size kTermsAtOnce = 64;
  std::array<float, kTermsAtOnce * kMaxPanelWidth> floats;
  const Size depth = std::ssize(term_offsets);
  for (Size first = 0; first < depth; first += kTermsAtOnce) {
    const Size terms = std::min(kTermsAtOnce, depth - first);
    pack_panel(from, term_offsets.subspan(first, terms), column_step, columns, floats.data(),
               width);
    kernels.round_panel(floats.data(), terms, width, to + first / 2 * width);
  }
}

}  // namespace

Shape offsets_of(const Walk& walk) {
  Shape offsets{0};
  for (const Stride& loop : walk) {
    Shape inner;
    inner.reserve(offsets.size() * loop.count);
    for (const Size outer : offsets) {
      for (Size i = 0; i < loop.count; ++i) inner.push_back(outer + i * loop.step);
    }
    offsets = std::move(inner);
  }
  return offsets;
}

Size offset_at(Size index, std::span<const Size> shape, std::span<const Size> strides) {
  Size offset = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return offset;
}

// All of nearly one width, since a narrow panel is slower for each column.
Panels::Panels(const VectorKernels& kernels, Size term_count, Size column_count, bool in_bfloat16)
    : depth(term_count),
      columns(column_count),
      width(round_up(even_piece(columns, kernels.max_panel_width), kernels.lanes)),
      bfloat16(in_bfloat16 ? kernels.bfloat16 : nullptr) {}

void Panels::pack(const float* plain, std::span<const Size> term_offsets, Size column_step,
                  float* packed) const {
  parallel_for(count(), kPackingWork * depth * width, [&](Size begin, Size end) {
    for (Size panel = begin; panel < end; ++panel) {
      const float* from = plain + first_column(panel) * column_step;
      float* to = packed + offset(panel);
      if (bfloat16 != nullptr) {
        pack_rounded_panel(*bfloat16, from, term_offsets, column_step, columns_in(panel), to,
                           width);
      } else {
        pack_panel(from, term_offsets, column_step, columns_in(panel), to, width);
      }
    }
  });
}

Packing Panels::packing(const MatrixSource& source) const {
  Shape sizes{depth, columns, width, source.column_step, std::ssize(source.matrices)};
  Size matrices = 1;
  for (const Stride& loop : source.matrices) {
    sizes.insert(sizes.end(), {loop.count, loop.step});
    matrices *= loop.count;
  }
  for (const Stride& loop : source.terms) sizes.insert(sizes.end(), {loop.count, loop.step});

  const auto pack_all = [source, matrices, panels = *this](const float* plain, float* packed) {
    const Shape matrix_offsets = offsets_of(source.matrices);
    const Shape term_offsets = offsets_of(source.terms);
    parallel_for(matrices, kPackingWork * panels.floats(), [&](Size begin, Size end) {
      for (Size i = begin; i < end; ++i)
        panels.pack(plain + matrix_offsets[i], term_offsets, source.column_step,
                    packed + i * panels.floats());
    });
  };
  const char* name = bfloat16 != nullptr ? "bfloat16 panels" : "panels";
  return float_packing(name, std::move(sizes), matrices * floats(), pack_all);
}

std::vector<Segment> segments_of(const std::vector<Segment>& runs) {
  std::vector<Segment> segments;
  for (const auto& [offset, length] : runs) {
    const Size piece = round_up(even_piece(length, kMaxSegmentLength), kCacheLineFloats);
    for (Size done = 0; done < length; done += piece)
      segments.push_back({offset + done, std::min(piece, length - done)});
  }
  return segments;
}

void multiply_by_panels(const VectorKernels& kernels, std::span<const float* const> rows,
                        std::span<const Segment> segments, const Panels& panels,
                        const float* packed, float* const* out) {
  for (Size panel = 0; panel < panels.count(); ++panel) {
    kernels.multiply({.rows = rows,
                      .segments = segments,
                      .panel = packed + panels.offset(panel),
                      .width = panels.width,
                      .columns = panels.columns_in(panel),
                      .out = out,
                      .first_column = panels.first_column(panel)});
  }
}

}  // namespace stepdown::cpu
