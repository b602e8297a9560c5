#include "core/onnx/window.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/errors.hpp"

namespace stepdown::core::onnx {

Shape checked_list(const Context& in, std::string_view name, std::size_t count,
                   std::int64_t least) {
  Shape values = in.list(name, Shape());
  if (values.empty()) values.assign(count, least);
  const auto out_of_range = [&](std::int64_t value) { return value < least || value > INT32_MAX; };
  if (values.size() != count || std::any_of(values.begin(), values.end(), out_of_range)) {
    fail_invalid(fmt::format("Its attribute '{}' is out of range.", name),
                 fmt::format("[{}]", fmt::join(values, ", ")),
                 fmt::format("{} values from {} to {}", count, least, INT32_MAX));
  }
  return values;
}

Window convolution_window(const Context& in, Value x, Value weights) {
  require_rank(weights, 3, 5);
  require_rank(x, weights.rank(), weights.rank());
  Shape kernel(weights.shape().begin() + 2, weights.shape().end());
  if (in.list("kernel_shape", kernel) != kernel) {
    fail_invalid("Its kernel_shape doesn't fit the weights.", shape_text(in.list("kernel_shape")),
                 shape_text(kernel));
  }
  return {in, x.shape(), std::move(kernel)};
}

Attributes convolution_attributes(const Context& in, Value x, Value weights) {
  Window window = convolution_window(in, x, weights);
  window.pad_to_keep_size();
  return window.attributes(
      {STEPDOWN_ATTR_GROUPS, {std::min(in.integer("group", 1), kMaxElements)}});
}

}  // namespace stepdown::core::onnx
