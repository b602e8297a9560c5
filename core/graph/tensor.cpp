#include "core/graph/tensor.hpp"

#include <fmt/format.h>

#include <cstring>

#include <stepdown/plugin/memory.hpp>

#include "common/numbers.hpp"
#include "core/base/errors.hpp"
#include "core/os/machine.hpp"

namespace stepdown::core {
namespace {

template <class From>
Tensor converted_from(TensorType type, std::span<const From> values) {
  Tensor tensor(std::move(type));
  if (std::ssize(values) != tensor.type().count()) throw std::logic_error("wrong count of values");
  plugin::visit_type(tensor.type().type, [&]<class To>(To /*zero*/) {
    std::transform(values.begin(), values.end(), reinterpret_cast<To*>(tensor.data()),
                   plugin::convert<To, From>);
  });
  return tensor;
}

template <class To>
std::vector<To> converted_to(const Tensor& tensor) {
  std::vector<To> values(static_cast<std::size_t>(tensor.type().count()));
  plugin::visit_type(tensor.type().type, [&]<class From>(From /*zero*/) {
    const auto* elements = reinterpret_cast<const From*>(tensor.data());
    std::transform(elements, elements + values.size(), values.begin(), plugin::convert<To, From>);
  });
  return values;
}

// Large blocks are aligned by hand. glibc's aligned `new` cuts a scrap off each end, and a small
// object that then moves into one keeps the freed block from merging with its neighbours. With
// outputs of changing size, the heap would grow to many times the largest.
std::shared_ptr<std::byte> allocate_aligned(std::size_t bytes) {
  constexpr std::size_t kLargeBytes = 64 << 10;
  if (bytes < kLargeBytes) return plugin::allocate_host(bytes);
  std::size_t room = bytes + STEPDOWN_ALIGNMENT;
  const std::shared_ptr<void> block(::operator new(room),
                                    [](void* all) { ::operator delete(all); });
  void* start = block.get();
  std::align(STEPDOWN_ALIGNMENT, bytes, start, room);
  return {block, static_cast<std::byte*>(start)};
}

}  // namespace

std::string TensorType::text() const {
  return fmt::format("{} {}", type_info(type).name, shape_text(shape));
}

void check_size(const Shape& shape) {
  if (shape.size() > STEPDOWN_MAX_RANK) {
    fail_limit("A tensor has too many axes.", fmt::format("{} axes", shape.size()),
               fmt::format("at most {}", STEPDOWN_MAX_RANK));
  }
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) fail_shape("A size is negative.", shape_text(shape), "sizes of 0 or more");
    // An empty axis doesn't excuse the others: parts of a shape get multiplied too.
    if (size > kMaxElements / count) {
      fail_limit("A tensor is too large.", shape_text(shape), "at most 2^48 elements");
    }
    count *= std::max<std::int64_t>(size, 1);
  }
}

Tensor::Tensor(TensorType type) : type_(std::move(type)) {
  // The system may promise more than it has, and kill the host when the memory is touched.
  constexpr std::size_t kSmallBytes = 1 << 20;  // Not worth asking the system about.
  if (type_.bytes() > kSmallBytes && type_.bytes() > os::usable_memory()) {
    throw Error(over_budget("A tensor of " + type_.text(), type_.bytes(), os::usable_memory()));
  }
  data_ = allocate_aligned(type_.bytes());
  os::prefer_large_pages(data(), type_.bytes());
}

Tensor::Tensor(TensorType type, const void* elements) : Tensor(std::move(type)) {
  if (type_.bytes() > 0) std::memcpy(data(), elements, type_.bytes());
}

Tensor Tensor::borrowing(TensorType type, std::byte* elements) {
  Tensor tensor;
  tensor.type_ = std::move(type);
  tensor.data_ = {std::shared_ptr<std::byte>(), elements};
  return tensor;
}

Tensor Tensor::of(TensorType type, std::span<const double> values) {
  return converted_from(std::move(type), values);
}

Tensor Tensor::of(TensorType type, std::span<const std::int64_t> values) {
  return converted_from(std::move(type), values);
}

std::vector<double> Tensor::reals() const { return converted_to<double>(*this); }

std::vector<std::int64_t> Tensor::integers() const { return converted_to<std::int64_t>(*this); }

}  // namespace stepdown::core
