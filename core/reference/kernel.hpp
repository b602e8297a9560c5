// What the reference kernels share. They compute in the widest type of each kind (double, int64,
// uint64) and round once, when they store.
#pragma once

#include "common/axes.hpp"
#include "common/numbers.hpp"
#include "core/graph/ops.hpp"

namespace stepdown::core::reference {

using plugin::AxisSplit;

struct Operand {
  const TensorType& type;
  const std::byte* data;

  [[nodiscard]] const Shape& shape() const { return type.shape; }
};

// One op to compute. Unlike a plugin's, its inputs may be empty.
struct Call {
  Op op;
  const Attributes& attributes;
  std::span<const Operand> inputs;
  const TensorType& type;
  std::byte* output;
  std::uint64_t node;
};

void compute(const Call& call);

void unary(const Call& call);
void cast(const Call& call);
void binary(const Call& call);
void where(const Call& call);
void rearrange(const Call& call);
void concat(const Call& call);
void pad(const Call& call);
void gather(const Call& call);
void gather_gradient(const Call& call);
void reduce(const Call& call);
void scan(const Call& call);
void normalise(const Call& call);
void matmul(const Call& call);
void convolve(const Call& call);
void pool(const Call& call);
void recur(const Call& call);
void attend(const Call& call);
void write_rows(const Call& call);
void multiply_blocks(const Call& call);
void gather_blocks(const Call& call);
void gather_elements(const Call& call);
void scatter_elements(const Call& call);
void top_indices(const Call& call);
void suppress_boxes(const Call& call);
void resample(const Call& call);
void sample(const Call& call);
void roi_align(const Call& call);
void fourier(const Call& call);
void noise(const Call& call);
void rare(const Call& call);

// Calls `visitor` with a zero of the type that `type` is computed in.
template <class Visitor>
void visit_wide(Type type, Visitor&& visitor) {
  switch (type_info(type).kind) {
    case 'f': return visitor(double{});
    case 'i': return visitor(std::int64_t{});
    default: return visitor(std::uint64_t{});
  }
}

// Elements of any type, read as T.
template <class T>
class Reader {
 public:
  explicit Reader(const Operand& operand) : data_(operand.data) {
    plugin::visit_type(operand.type.type, [&]<class Stored>(Stored /*zero*/) {
      load_ = [](const std::byte* data, std::int64_t index) {
        return plugin::convert<T>(reinterpret_cast<const Stored*>(data)[index]);
      };
    });
  }

  T operator[](std::int64_t index) const { return load_(data_, index); }

 private:
  const std::byte* data_;
  T (*load_)(const std::byte*, std::int64_t) = nullptr;
};

// A call's output, written as T.
template <class T>
class Writer {
 public:
  explicit Writer(const Call& call) : data_(call.output) {
    plugin::visit_type(call.type.type, [&]<class Stored>(Stored /*zero*/) {
      store_ = [](std::byte* data, std::int64_t index, T value) {
        reinterpret_cast<Stored*>(data)[index] = plugin::convert<Stored>(value);
      };
    });
  }

  void set(std::int64_t index, T value) const { store_(data_, index, value); }

 private:
  std::byte* data_;
  void (*store_)(std::byte*, std::int64_t, T) = nullptr;
};

// The type in which sums and products of T wrap rather than overflow.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

// Calls visitor(i, offsets) for the i-th position of `shape`, where offsets[k] is that position
// under strides[k].
template <std::size_t K, class Visitor>
void for_each_position(const Shape& shape, const std::array<Shape, K>& strides, Visitor&& visitor) {
  Shape position(shape.size(), 0);
  std::array<std::int64_t, K> offsets{};
  const std::int64_t count = element_count(shape);
  for (std::int64_t i = 0; i < count; ++i) {
    visitor(i, offsets);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      const bool carries = ++position[axis] == shape[axis];
      const std::int64_t steps = carries ? 1 - shape[axis] : 1;
      for (std::size_t k = 0; k < K; ++k) offsets[k] += steps * strides[k][axis];
      if (!carries) break;
      position[axis] = 0;
    }
  }
}

inline Shape broadcast_to(const Shape& shape, std::size_t rank) {
  return plugin::broadcast_strides(shape, plugin::dense_strides(shape), rank);
}

template <class T>
bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

// What a binary op of stepdown/ops.h gives; a comparison gives 0 or 1.
template <class T>
T combine(Op op, T a, T b);

}  // namespace stepdown::core::reference
