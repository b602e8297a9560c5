// A sequence of tensors of one element type, on the host.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/graph/tensor.hpp"

namespace stepdown::core {

// It never changes, and is cheap to copy. It and the sequences made from it belong to one thread.
//
// A loop builds a list by appending on each trip. So that this isn't quadratic, a sequence is the
// first elements of a vector that it shares, and appending grows that vector in place if no other
// sequence has done so.
class Sequence {
 public:
  // These two throw if the types differ, or if the machine can't hold the result.
  explicit Sequence(std::span<const Tensor> elements);
  [[nodiscard]] Sequence appended(const Tensor& element) const;

  // Valid until the next `appended`.
  [[nodiscard]] std::span<const Tensor> elements() const { return {shared_->data(), length_}; }

 private:
  void push_back(const Tensor& element);
  void check_fits() const;

  std::shared_ptr<std::vector<Tensor>> shared_ = std::make_shared<std::vector<Tensor>>();
  std::size_t length_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace stepdown::core
