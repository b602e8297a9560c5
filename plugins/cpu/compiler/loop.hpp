// The loop behind copies and element-by-element ops, for operands in any strided layout.
#pragma once

#include <array>

#include "plugins/cpu/compiler/view.hpp"
#include "plugins/cpu/threads/parallel.hpp"

namespace stepdown::cpu {

inline constexpr std::size_t kMaxOperands = 4;

// A run of elements of each operand. The output is operand 0.
struct Row {
  std::array<std::byte*, kMaxOperands> data{};
  std::array<std::int64_t, kMaxOperands> step{};  // In elements.
  std::int64_t count = 0;
  // Only for a kernel that asks for it, the run is the first of so many, which lie evenly apart.
  bool takes_lines = false;
  std::int64_t lines = 1;
  std::array<std::int64_t, kMaxOperands> line_step{};
  double alpha = 0;  // The op's attributes.
  double beta = 0;

  template <class T>
  [[nodiscard]] T* as(std::size_t operand, Size line = 0) const {
    return reinterpret_cast<T*>(data[operand]) + line * line_step[operand];
  }
};

using RowKernel = void (*)(const Row&);

struct LoopAxis {
  Size size;
  std::array<Size, kMaxOperands> strides;
};

// The axes of views of one shape, in the order of the first view, outermost first. They are as few
// and as long as all the layouts allow.
std::vector<LoopAxis> merged_axes(std::span<const View> operands);

// Visits strided views of one shape together, in rows.
class Loop {
 public:
  // Rows go along the output's innermost axis. With `may_stride_output`, they go along the next
  // one instead if they would be very short.
  explicit Loop(std::span<const View> operands, bool may_stride_output = false);

  // `row` holds the kernel's parameters.
  void run(RowKernel kernel, std::span<std::byte* const> data, Row row = {}) const;

 private:
  class Cursor;

  std::vector<LoopAxis> outer_;
  LoopAxis inner_{1, {}};
  std::array<std::int64_t, kMaxOperands> widths_{};
  std::int64_t rows_ = 1;
};

// Calls `visitor` with a zero of the unsigned integer type of this many bytes.
template <class Visitor>
auto visit_width(std::int64_t bytes, Visitor&& visitor) {
  switch (bytes) {
    case 1: return visitor(std::uint8_t{});
    case 2: return visitor(std::uint16_t{});
    case 4: return visitor(std::uint32_t{});
    default: return visitor(std::uint64_t{});
  }
}

// Arithmetic is compiled for only five types. This is the one that stands in for `type`.
Type computed_as(Type type);

// Calls `visitor` with a zero of a type that `computed_as` gives.
template <class Visitor>
auto visit_computed(Type type, Visitor&& visitor) {
  switch (type) {
    case STEPDOWN_FLOAT32: return visitor(float{});
    case STEPDOWN_FLOAT64: return visitor(double{});
    case STEPDOWN_INT64: return visitor(std::int64_t{});
    case STEPDOWN_UINT8: return visitor(std::uint8_t{});
    default: return visitor(std::uint64_t{});
  }
}

}  // namespace stepdown::cpu
