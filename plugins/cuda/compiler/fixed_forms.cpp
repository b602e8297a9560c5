// Recognises the chains that kernels/fixed_forms.cuh has: up to two additions, an activation, and
// after GELU or swish a multiplication. The interpreter gets the rest.

#include <cmath>

#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

class FormMatcher {
 public:
  FormMatcher(const Elementwise& chain, const Views& views)
      : chain_(chain), views_(views), rest_(chain.instructions, chain.instruction_count) {
    bound_[kY] = views[0];
  }

  // Whether the form covers the whole chain.
  bool match() {
    if (rest_.empty() || chain_.result.index.rank != 1 || !take_rows(0, kX, form_.x)) return false;
    if (next_is(STEPDOWN_OP_ADD) && !take_channel_bias() && !take_next(kBias, form_.bias))
      return false;
    if (next_is(STEPDOWN_OP_ADD) && !take_next(kResidual, form_.residual)) return false;
    take_activation();
    const bool may_be_gated = kernel_ == Kernel::sum_gelu_f32 || kernel_ == Kernel::sum_swish_f32;
    if (may_be_gated && next_is(STEPDOWN_OP_MUL) && !take_next(kGate, form_.gate)) return false;
    return rest_.empty();
  }

  void launch(Builder& builder) {
    const View& y = *views_[0];
    const Index columns = columns_.value_or(chain_.count);
    form_.vectors = static_cast<int>(chain_.count / y.vector_length());
    form_.columns = Divisor::of(columns);
    for (FixedForm::Rows* rows : dense_) rows->stride = static_cast<int>(columns);
    builder.launch(for_stored(kernel_, y.type), form_.vectors, form_, bound_,
                   [](FixedForm& bound, std::span<const Address> at) {
                     bound.y = at[kY];
                     bound.x.data = at[kX];
                     bound.bias.data = at[kBias];
                     bound.residual.data = at[kResidual];
                     bound.gate.data = at[kGate];
                   });
  }

 private:
  enum Slot { kY, kX, kBias, kResidual, kGate, kSlotCount };

  [[nodiscard]] bool next_is(plugin::Op op) const { return !rest_.empty() && rest_[0].op == op; }
  void advance() { rest_ = rest_.subspan(1); }

  // All operands must cut the result into the same rows.
  bool agree_on_columns(Index columns) {
    if (!columns_) columns_ = columns;
    return columns_ == columns;
  }

  bool take_rows(int number, Slot slot, FixedForm::Rows& rows) {
    const std::optional<View>& view = views_[1 + number];
    const Operand& operand = chain_.operands[number];
    if (!view || operand.access != Operand::kVector || operand.index.rank > 2) return false;
    if (operand.index.rank == 1) {
      dense_.push_back(&rows);
    } else {
      if (!agree_on_columns(operand.index.sizes[0].value)) return false;
      rows.stride = static_cast<int>(operand.index.strides[1]);
    }
    bound_[slot] = view;
    return true;
  }

  bool take_next(Slot slot, FixedForm::Rows& rows) {
    if (!take_rows(rest_[0].operand, slot, rows)) return false;
    advance();
    return true;
  }

  // Its strides are 0 along a plane, 1 along the channels, and 0 along the batch if there is one.
  bool take_channel_bias() {
    const int number = rest_[0].operand;
    const Operand& operand = chain_.operands[number];
    const Indexer& index = operand.index;
    const bool is_same_for_all_images =
        index.rank == 2 || (index.rank == 3 && index.strides[2] == 0);
    if (!views_[1 + number] || operand.access != Operand::kOneElement || !is_same_for_all_images ||
        index.strides[1] != 1 || !agree_on_columns(index.sizes[0].value))
      return false;
    form_.has_channel_bias = true;
    form_.channels = index.sizes[1];
    bound_[kBias] = views_[1 + number];
    advance();
    return true;
  }

  void take_activation() {
    if (rest_.empty()) return;
    const Instruction& next = rest_[0];
    switch (next.op) {
      case STEPDOWN_OP_RELU: clip_to(0, HUGE_VAL); break;
      case STEPDOWN_OP_CLIP: clip_to(next.alpha, next.beta); break;
      case STEPDOWN_OP_GELU: kernel_ = Kernel::sum_gelu_f32; break;
      case STEPDOWN_OP_SWISH: kernel_ = Kernel::sum_swish_f32; break;
      default: return;
    }
    advance();
  }

  void clip_to(double least, double most) {
    kernel_ = Kernel::sum_clip_f32;
    form_.least = static_cast<float>(least);
    form_.most = static_cast<float>(most);
  }

  const Elementwise& chain_;
  const Views& views_;
  std::span<const Instruction> rest_;  // Those that are still to be matched.

  Kernel kernel_ = Kernel::sum_f32;
  FixedForm form_;
  Views bound_ = Views(kSlotCount);
  std::optional<Index> columns_;
  std::vector<FixedForm::Rows*> dense_;  // Their stride is that of the result's rows.
};

}  // namespace

bool launch_fixed_form(Builder& builder, const Elementwise& chain, const Views& views) {
  FormMatcher matcher(chain, views);
  if (!matcher.match()) return false;
  matcher.launch(builder);
  return true;
}

}  // namespace stepdown::cuda
