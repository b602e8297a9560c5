// Names for a step's places. A lowering adds each place that its kernel touches, and gets an
// Operand, which the kernel calls in each run for the address:
//
//   Operands operands;
//   const auto x = operands.add(input.place);
//   compiler.add_kernel("name", operands.places(), [=](Addresses at) { use(x(at)); });
#pragma once

#include <algorithm>

#include "plugins/cpu/compiler/compiler.hpp"

namespace stepdown::cpu {

template <class T = float>
class Operand {
 public:
  Operand() = default;  // One that is absent, whose address is null.
  explicit Operand(std::size_t index) : index_(index) {}

  [[nodiscard]] bool is_present() const { return index_.has_value(); }

  // Of the element at `offset`.
  T* operator()(Addresses at, Size offset = 0) const {
    return index_ ? reinterpret_cast<T*>(at[*index_]) + offset : nullptr;
  }

 private:
  std::optional<std::size_t> index_;
};

class Operands {
 public:
  template <class T = float>
  Operand<T> add(const std::optional<Place>& place) {
    if (!place) return {};
    places_.push_back(*place);
    return Operand<T>(places_.size() - 1);
  }

  [[nodiscard]] const std::vector<Place>& places() const { return places_; }

 private:
  std::vector<Place> places_;
};

// The parts of a group that a layer's kernel finishes with. Each may be absent.

inline std::optional<Place> bias_of(Compiler& compiler, const Group& group) {
  if (group.bias == nullptr) return std::nullopt;
  return compiler.row_major(*group.bias).place;
}

// For the bias of a layer that computes several pixels as one.
inline Packing repeated_floats(Size count, Size times) {
  return float_packing("repeated", {count, times}, count * times,
                       [=](const float* plain, float* packed) {
                         for (Size i = 0; i < times; ++i)
                           std::copy_n(plain, count, packed + i * count);
                       });
}

inline std::optional<Place> residual_of(Compiler& compiler, const Group& group,
                                        const Layout& layout) {
  if (group.residual == nullptr) return std::nullopt;
  return compiler.view(*group.residual, layout).place;
}

inline Activation activation_of(const Group& group) {
  if (group.activation == nullptr) return {};
  Activation activation = vector_activation(*group.activation).value_or(Activation());
  activation.scale = group.scale;
  activation.shift = group.shift;
  return activation;
}

}  // namespace stepdown::cpu
