// Whether a backend's result is near enough to that of `reference`.
#pragma once

#include <optional>

#include "core/graph/tensor.hpp"

namespace stepdown::core {

// Integers must be equal, and 16-bit floats are allowed their own rounding.
struct Tolerance {
  enum Scale { kLargestResult, kEachResult };
  enum Nans {
    kSameNans,
    kNansMaySpread,  // To results that should be numbers, as in Winograd's convolution.
    kAnyForNan       // Where `reference` gives NaN, anything will do.
  };

  double relative = 0;
  Scale scale = kLargestResult;
  // The scale is no less than this. A small result keeps the rounding of its operands.
  double least_scale = 1;
  Nans nans = kSameNans;
};

// `selftest.wrong_result`
Reason wrong_result(std::string message, std::string found, std::string required);

// The first element that is wrong, if any.
std::optional<Reason> compare(const Tensor& result, const Tensor& expected,
                              const Tolerance& tolerance);

}  // namespace stepdown::core
