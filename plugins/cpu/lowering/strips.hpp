// The weights of a product of 8-bit integers, as IntegerProduct has them.
#pragma once

#include "plugins/cpu/compiler/weights.hpp"
#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/kernels/tuning.hpp"
#include "plugins/cpu/threads/parallel.hpp"

namespace stepdown::cpu {

struct Strips {
  Strips(const VectorKernels& kernels, Size term_count, Size column_count)
      : depth(term_count),
        columns(column_count),
        lanes(kernels.lanes),
        words(round_up(ceil_div(depth, kTermsPerWord), kWordsPerPair)),
        count(round_up(columns, kernels.max_panel_width) / lanes),
        bytes_each(round_up((words + 1) * kTermsPerWord * lanes, kCacheLineBytes)),
        pack_some(auxiliary_kernels(&kernels).pack_strips) {}

  [[nodiscard]] Size bytes() const { return count * bytes_each; }
  // Of the strip that starts at this column.
  [[nodiscard]] Size offset_of(Size column) const { return column / lanes * bytes_each; }

  // Unsigned weights are packed as the signed ones that are 128 less.
  void pack(const void* plain, bool is_signed, void* packed) const {
    const ByteMatrix matrix{static_cast<const std::uint8_t*>(plain), depth, columns, is_signed};
    parallel_for(count, bytes_each / kTermsPerWord, [&](Size begin, Size end) {
      pack_some(matrix, {words, bytes_each}, {begin, end}, static_cast<std::uint8_t*>(packed));
    });
  }

  // For some matrices of int8 that follow each other.
  [[nodiscard]] Packing packing(Size matrices = 1) const {
    const auto pack_all = [self = *this, matrices](const void* plain, void* packed) {
      for (Size i = 0; i < matrices; ++i) {
        self.pack(static_cast<const std::byte*>(plain) + i * self.depth * self.columns,
                  /*is_signed=*/true, static_cast<std::byte*>(packed) + i * self.bytes());
      }
    };
    return {.name = "strips",
            .sizes = {depth, columns, lanes},
            .bytes = static_cast<std::uint64_t>(matrices * bytes()),
            .pack = pack_all};
  }

  Size depth;
  Size columns;
  Size lanes;
  Size words;
  Size count;
  Size bytes_each;
  decltype(AuxiliaryKernels::pack_strips) pack_some;
};

}  // namespace stepdown::cpu
