// What the two kernels for attention share: its operands, and which keys each query sees.
#pragma once

#include "common/attention.hpp"
#include "plugins/cpu/lowering/operands.hpp"

namespace stepdown::cpu {

// [batch, heads, rows, columns], where it lies.
class HeadMatrices {
 public:
  HeadMatrices() = default;  // One that is absent, whose rows are null.
  HeadMatrices(const View& view, Operands& operands)
      : start_(operands.add<std::byte>(view.place)), width_(view.width()) {
    std::ranges::copy(view.shape(), shape_.begin());
    std::ranges::copy(view.layout.strides, strides_.begin());
  }

  [[nodiscard]] Size rows() const { return shape_[2]; }
  [[nodiscard]] Size columns() const { return shape_[3]; }
  [[nodiscard]] Size row_stride() const { return strides_[2]; }
  [[nodiscard]] Size column_stride() const { return strides_[3]; }

  // `head` counts those of all items.
  [[nodiscard]] float* row(Addresses at, Size head, Size index) const {
    return reinterpret_cast<float*>(start_(at, offset_of(head, index)));
  }
  // Its columns must be side by side.
  [[nodiscard]] StoredRows stored(Addresses at, Size head, Size count) const {
    return {start_(at, offset_of(head, 0)), row_stride() * width_, count, columns(), width_ == 2};
  }

 private:
  [[nodiscard]] Size offset_of(Size head, Size row) const {
    return (head / shape_[1] * strides_[0] + head % shape_[1] * strides_[1] + row * strides_[2]) *
           width_;
  }

  Operand<std::byte> start_;
  Size width_ = 0;
  std::array<Size, 4> shape_{1, 1, 0, 0};
  std::array<Size, 4> strides_{};
};

// All in float32, but for the past, which may be in float16. A group is a head of keys, with the
// heads of queries that it serves.
struct Attention {
  plugin::AttentionOptions options;
  Size groups = 0;  // Of all items.
  Size groups_per_item = 0;
  Size heads_per_group = 0;
  HeadMatrices queries{}, keys{}, values{}, result{};
  HeadMatrices past_keys{}, past_values{}, mask{};  // May be absent.
  Operand<const std::int32_t> lengths{};
  decltype(FunctionKernels::activate) activate = nullptr;

  [[nodiscard]] Size most_keys() const { return past_keys.rows() + keys.rows(); }
  [[nodiscard]] Size past_length(Addresses at, Size group) const {
    if (!lengths.is_present()) return 0;
    return std::clamp<Size>(*lengths(at, group / groups_per_item), 0, past_keys.rows());
  }

  [[nodiscard]] Range keys_seen(Size query, Size past) const {
    const Size count = past + keys.rows();
    const Size masked_from = mask.columns() != 0 ? mask.columns() : count;
    const auto [begin, end] = options.keys_seen(query, queries.rows(), count, masked_from);
    return {begin, end};
  }

  // Applies the soft cap, if there is one. Returns the factor that the scores still need.
  float cap(float* scores, Size count) const;
};

// Whether attend_in_place can take it.
bool has_rows_of_vectors(const Attention& attention, const VectorKernels& kernels);
Kernel attend_in_place(Compiler& compiler, const Attention& attention, Operands& operands);
Kernel attend_packed(Compiler& compiler, const Attention& attention, Operands& operands);

}  // namespace stepdown::cpu
