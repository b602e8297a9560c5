#include "core/plan/sequence.hpp"

#include "core/base/errors.hpp"
#include "core/onnx/model.hpp"
#include "core/os/machine.hpp"

namespace stepdown::core {

Sequence::Sequence(std::span<const Tensor> elements) {
  shared_->reserve(elements.size());
  for (const Tensor& element : elements) push_back(element);
  check_fits();
}

Sequence Sequence::appended(const Tensor& element) const {
  Sequence longer = length_ == shared_->size() ? *this : Sequence(elements());
  longer.push_back(element);
  longer.check_fits();
  return longer;
}

void Sequence::push_back(const Tensor& element) {
  const Type type = length_ > 0 ? shared_->front().type().type : element.type().type;
  if (element.type().type != type) {
    fail_invalid("The elements of its sequence differ in type.", element.type().text(),
                 onnx::type_name(type));
  }
  constexpr std::uint64_t kOverheadOfEach = 256;
  bytes_ += element.type().bytes() + kOverheadOfEach;
  shared_->push_back(element);
  ++length_;
}

// A loop can add to a sequence for ever.
void Sequence::check_fits() const {
  const std::uint64_t usable = os::usable_memory();
  if (bytes_ > usable) throw Error(over_budget("Its sequence", bytes_, usable));
}

}  // namespace stepdown::core
