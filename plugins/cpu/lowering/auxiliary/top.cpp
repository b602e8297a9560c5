// The positions of the k best elements of each line. Candidates gather in a list, which is cut back
// to the best k whenever it is full. The worst of those is then a bar that few later ones pass, so
// most elements cost one comparison, and no order of them costs more than linear time.

#include <algorithm>

#include "plugins/cpu/lowering/auxiliary/ranking.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

template <class T, bool Largest>
class TopSearch {
 public:
  using Key = decltype(order_key(T()));
  using Candidate = Ranked<Key>;

  TopSearch(const plugin::AxisSplit& split, Size kept)
      : size_(split.size),
        stride_(split.inner),
        kept_(kept),
        room_(std::min(size_, kept + std::max(kept, kMinSpareRoom))) {}

  [[nodiscard]] Size room() const { return room_; }

  // `candidates` has `room()` places.
  void run(const T* line, Candidate* candidates, Size* positions) const {
    if (kept_ == 1) {
      *positions = best_of(line).position();
      return;
    }
    for (Size i = 0; i < room_; ++i) candidates[i] = candidate_at(line, i);
    Size count = room_;
    for (Size next = room_; next < size_;) {
      std::nth_element(candidates, candidates + kept_ - 1, candidates + count);
      const T bar = line[candidates[kept_ - 1].position() * stride_];
      for (count = kept_; count < room_ && (next = next_above(bar, line, next)) < size_; ++next)
        candidates[count++] = candidate_at(line, next);
    }
    sort_best(candidates, count);
    for (Size i = 0; i < kept_; ++i) positions[i * stride_] = candidates[i].position();
  }

 private:
  static constexpr Size kMinSpareRoom = 16;
  // For so few, a heap beats cutting the list and then sorting it.
  static constexpr Size kMaxForAHeap = 8;

  [[nodiscard]] Candidate candidate_at(const T* line, Size position) const {
    const Key key = order_key(line[position * stride_]);
    return {Largest ? static_cast<Key>(~key) : key, position};
  }

  // A short line has a new leader too often for a branch to be predicted, so its start has none.
  [[nodiscard]] Candidate best_of(const T* line) const {
    constexpr Size kShortLine = 128;
    Candidate best = candidate_at(line, 0);
    Size next = 1;
    for (; next < std::min(size_, kShortLine); ++next)
      best = std::min(best, candidate_at(line, next));
    for (; (next = next_above(line[best.position() * stride_], line, next)) < size_; ++next)
      best = std::min(best, candidate_at(line, next));
    return best;
  }

  // The first position from `start` on that may beat the bar, as any NaN may.
  [[nodiscard]] Size next_above(T bar, const T* line, Size start) const {
    const auto falls_short = [&](Size i) {
      return Largest ? line[i * stride_] <= bar : line[i * stride_] >= bar;
    };
    Size position = start;
    while (position < size_ && falls_short(position)) ++position;
    return position;
  }

  void sort_best(Candidate* candidates, Size count) const {
    if (kept_ <= kMaxForAHeap)
      return std::partial_sort(candidates, candidates + kept_, candidates + count);
    std::nth_element(candidates, candidates + kept_, candidates + count);
    std::sort(candidates, candidates + kept_);
  }

  Size size_;
  Size stride_;
  Size kept_;
  Size room_;
};

template <class T, bool Largest>
void add_top_kernel(Compiler& compiler, const AxisLines& input, Size kept, Place result) {
  using Search = TopSearch<T, Largest>;
  using Candidate = typename Search::Candidate;
  const plugin::AxisSplit split = input.split;
  const Search search(split, kept);
  const Size lines = split.outer * split.inner;
  const Size threads = std::min<Size>(compiler.threads(), lines);

  Operands operands;
  const auto x = operands.add<const T>(input.view.place);
  const auto lists =
      operands.add<Candidate>(compiler.scratch(threads * search.room() * sizeof(Candidate)));
  const auto y = operands.add<Size>(result);
  compiler.add_kernel("top", operands.places(), [=](Addresses at) {
    constexpr Size kWorkToSortOne = 64;
    const Size work_each = 2 * split.size + kWorkToSortOne * kept;
    parallel_for(lines, work_each, [&](Size begin, Size end, int thread) {
      for (Size line = begin; line < end; ++line) {
        const Size outer = line / split.inner;
        const Size inner = line % split.inner;
        search.run(x(at, outer * split.size * split.inner + inner),
                   lists(at, thread * search.room()), y(at, outer * kept * split.inner + inner));
      }
    });
  });
}

}  // namespace

std::optional<Reason> refuse_top_indices(const plugin::Node& node) {
  const Size size = node.inputs[0].shape[node.attributes.axis()];
  if (size <= UINT32_MAX) return std::nullopt;
  return plugin::unsupported("an axis of " + std::to_string(size), "fewer than 2^32 elements");
}

View lower_top_indices(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const std::size_t axis = node.attributes.axis();
  const Size kept = node.output.shape[axis];
  const bool largest = node.attributes.integer(STEPDOWN_ATTR_LARGEST) != 0;
  // Bytes go as int64, which spares compiling the search once more.
  Type type = computed_as(node.inputs[0].type);
  if (type == STEPDOWN_UINT8) type = STEPDOWN_INT64;
  const AxisLines input =
      lines_along(compiler, compiler.converted(compiler.view(node.inputs[0]), type), axis);

  View result = compiler.allocate(STEPDOWN_INT64, input.layout_for(node.output.shape));
  visit_computed(type, [&]<class T>(T /*zero*/) {
    if constexpr (sizeof(T) > 1) {
      const auto add = largest ? add_top_kernel<T, true> : add_top_kernel<T, false>;
      add(compiler, input, kept, result.place);
    }
  });
  return result;
}

}  // namespace stepdown::cpu
