// What an operation graph means: a convolution, then pointwise operations on its result.
#pragma once

#include <optional>

#include "tests/gpusim/arithmetic.hpp"
#include "tests/gpusim/cudnn/descriptor.hpp"

namespace gpusim {

struct Tensor {
  explicit Tensor(const Descriptor& descriptor);

  [[nodiscard]] std::int64_t count() const;
  [[nodiscard]] std::uint64_t bytes() const;

  std::int64_t id;
  Integers shape;
  Integers strides;
  std::int64_t alignment;
  int width;
  bool is_bfloat16;
  bool is_virtual;
};

// x, w and y are those of the forward convolution. One of them is written, and the others are read.
struct Convolution {
  explicit Convolution(const Descriptor& operation);

  [[nodiscard]] const Tensor& result() const { return written == kX ? x : (written == kW ? w : y); }
  [[nodiscard]] const Tensor& first() const { return written == kX ? y : x; }
  [[nodiscard]] const Tensor& second() const { return written == kW ? y : w; }

  enum Written { kY, kX, kW } written;
  Tensor x, w, y;
  Integers strides{}, dilations{}, pads{};
  std::int64_t groups = 1;
  bool flips = false;
};

struct Pointwise {
  explicit Pointwise(const Descriptor& operation);

  cudnnPointwiseMode_t mode;
  Tensor x, y;
  std::optional<Tensor> b;
  bool keeps_nan = false;  // For a ReLU.
};

struct Graph {
  explicit Graph(const Descriptor& descriptor);

  [[nodiscard]] const Tensor& result() const;
  [[nodiscard]] std::vector<const Tensor*> tensors_in_memory() const;

  // With `rounded`, the convolution's operands keep ten bits of fraction. With `garbled`, the
  // results are NaN.
  void run(const std::map<std::int64_t, void*>& addresses, bool rounded, bool garbled) const;

  LibraryHandle handle;
  const Card* card;
  Convolution convolution;
  std::vector<Pointwise> tail{};
};

}  // namespace gpusim
