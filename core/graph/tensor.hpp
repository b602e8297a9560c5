// Tensors in host memory.
#pragma once

#include <memory>

#include <stepdown/types.hpp>

namespace stepdown::core {

struct TensorType {
  Type type = 0;
  Shape shape{};

  bool operator==(const TensorType&) const = default;

  [[nodiscard]] std::size_t rank() const { return shape.size(); }
  [[nodiscard]] std::int64_t count() const { return element_count(shape); }
  [[nodiscard]] std::size_t bytes() const {
    return static_cast<std::size_t>(count()) * type_info(type).bytes;
  }
  [[nodiscard]] std::string text() const;  // "float32 1x3"
};

// No tensor has more elements. It leaves room to add and scale sizes in 64 bits unchecked.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

// Throws unless the shape can be counted with: every shape from outside goes through here.
void check_size(const Shape& shape);

// Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(TensorType type);  // Uninitialised.
  Tensor(TensorType type, const void* elements);

  // The elements stay their owner's, and must outlive every copy.
  static Tensor borrowing(TensorType type, std::byte* elements);

  // Each value is converted to `type`.
  static Tensor of(TensorType type, std::span<const double> values);
  static Tensor of(TensorType type, std::span<const std::int64_t> values);

  [[nodiscard]] const TensorType& type() const { return type_; }
  [[nodiscard]] std::byte* data() const { return data_.get(); }
  // False if they are borrowed.
  [[nodiscard]] bool owns_elements() const { return data_.use_count() > 0; }

  [[nodiscard]] std::vector<double> reals() const;
  [[nodiscard]] std::vector<std::int64_t> integers() const;

 private:
  TensorType type_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace stepdown::core
