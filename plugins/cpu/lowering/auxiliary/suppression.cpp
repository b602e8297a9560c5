// Non-maximum suppression. A task is one class of one image. Its candidates are sorted a batch at a
// time, since the search often ends long before the last, and each is compared with whole vectors
// of the boxes that were kept.

#include <algorithm>

#include "plugins/cpu/kernels/auxiliary/auxiliary.hpp"
#include "plugins/cpu/lowering/auxiliary/ranking.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {
namespace {

class SuppressionKernel {
 public:
  SuppressionKernel(Compiler& compiler, const plugin::Node& node, Place result, Operands& operands)
      : kernels_(auxiliary_kernels(compiler.kernels())),
        classes_(node.output.shape[1]),
        tasks_(node.output.shape[0] * classes_),
        count_(node.inputs[1].shape[2]),
        max_kept_(node.output.shape[2]),
        boxes_(operands.add(compiler.row_major(node.inputs[0]).place)),
        scores_(operands.add(compiler.row_major(node.inputs[1]).place)),
        max_overlap_(operands.add(compiler.view(node.inputs[2]).place)),
        min_score_(operands.add(compiler.view(node.inputs[3]).place)),
        result_(operands.add<std::int32_t>(result)) {
    const Size threads = std::min<Size>(compiler.threads(), tasks_);
    candidates_ = operands.add<Candidate>(compiler.scratch(threads * count_ * sizeof(Candidate)));
    kept_boxes_ = operands.add(compiler.scratch_floats(threads * kBoxFields * max_kept_));
  }

  void operator()(Addresses at) const {
    constexpr Size kWorkOfABox = 8;
    parallel_for(tasks_, kWorkOfABox * count_, [&](Size begin, Size end, int thread) {
      for (Size task = begin; task < end; ++task) suppress(at, task, thread);
    });
  }

 private:
  using Candidate = Ranked<std::uint32_t>;
  static constexpr Size kBoxFields = 5;

  // Returns the end of the list.
  Candidate* list_candidates(Addresses at, Size task, Candidate* list) const {
    const float* scores = scores_(at, task * count_);
    const float min_score = *min_score_(at);
    for (Size i = 0; i < count_; ++i) {
      if (scores[i] > min_score) *list++ = {~order_key(scores[i]), i};
    }
    return list;
  }

  [[nodiscard]] BoxList no_boxes(Addresses at, int thread) const {
    const auto field = [&](Size number) {
      return kept_boxes_(at, (thread * kBoxFields + number) * max_kept_);
    };
    return {field(0), field(1), field(2), field(3), field(4)};
  }

  static void append(BoxList& list, const plugin::Box<float>& box) {
    list.tops[list.count] = box.top;
    list.lefts[list.count] = box.left;
    list.bottoms[list.count] = box.bottom;
    list.rights[list.count] = box.right;
    list.areas[list.count] = box.area;
    ++list.count;
  }

  void suppress(Addresses at, Size task, int thread) const {
    Candidate* const first = candidates_(at, thread * count_);
    Candidate* const end = list_candidates(at, task, first);
    const float* boxes = boxes_(at, task / classes_ * count_ * 4);
    std::int32_t* positions = result_(at, task * max_kept_);
    BoxList kept = no_boxes(at, thread);

    Candidate* sorted_end = first;
    for (Candidate* next = first; next != end && kept.count < max_kept_; ++next) {
      if (next == sorted_end) {
        const Size batch = std::max<Size>(2 * max_kept_, next - first);
        sorted_end += std::min<Size>(batch, end - next);
        std::nth_element(next, sorted_end, end);
        std::sort(next, sorted_end);
      }
      const float* corners = boxes + 4 * next->position();
      const auto box =
          plugin::Box<float>::between({corners[0], corners[1], corners[2], corners[3]});
      if (kernels_.overlaps_any(box, kept, *max_overlap_(at))) continue;
      positions[kept.count] = static_cast<std::int32_t>(next->position());
      append(kept, box);
    }
    std::fill(positions + kept.count, positions + max_kept_, -1);
  }

  const AuxiliaryKernels& kernels_;
  Size classes_;
  Size tasks_;
  Size count_;
  Size max_kept_;
  Operand<> boxes_;
  Operand<> scores_;
  Operand<> max_overlap_;
  Operand<> min_score_;
  Operand<std::int32_t> result_;
  Operand<Candidate> candidates_;  // These two have a part for each thread.
  Operand<> kept_boxes_;
};

}  // namespace

View lower_suppression(Compiler& compiler, const Group& group) {
  View result = compiler.allocate(STEPDOWN_INT32, Layout::row_major(group.head->output.shape));
  Operands operands;
  const SuppressionKernel kernel(compiler, *group.head, result.place, operands);
  compiler.add_kernel("suppress boxes", operands.places(), kernel);
  return result;
}

}  // namespace stepdown::cpu
