// The attributes of a sliding window.
#pragma once

#include <algorithm>

#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {

// `count` values from `least` up, which are all `least` if the attribute is absent.
Shape checked_list(const Context& in, std::string_view name, std::size_t count, std::int64_t least);

// A window's attributes, made explicit. Each list has one value per spatial axis.
struct Window {
  Shape sizes;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
  std::string_view auto_pad;

  Window(const Context& in, const Shape& image, Shape taps)
      : sizes(image.begin() + 2, image.end()),
        kernel(std::move(taps)),
        strides(checked_list(in, "strides", sizes.size(), 1)),
        dilations(checked_list(in, "dilations", sizes.size(), 1)),
        before(checked_list(in, "pads", 2 * sizes.size(), 0)),
        after(before.begin() + std::ssize(sizes), before.end()),
        auto_pad(in.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    before.resize(sizes.size());
    if (auto_pad == "VALID") before = after = Shape(sizes.size(), 0);
    check_size(kernel);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      // So that these products can't overflow.
      check_size({sizes[i], strides[i]});
      check_size({kernel[i], dilations[i]});
    }
  }

  [[nodiscard]] bool keeps_size() const { return auto_pad.starts_with("SAME"); }
  [[nodiscard]] std::int64_t extent(std::size_t i) const {
    return window_extent(kernel[i], dilations[i]);
  }

  // The odd one goes to the end only under SAME_UPPER.
  void share_padding(std::size_t i, std::int64_t total) {
    before[i] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[i] = total - before[i];
  }

  void pad_to_keep_size() {
    for (std::size_t i = 0; keeps_size() && i < sizes.size(); ++i) {
      const std::int64_t steps = (sizes[i] + strides[i] - 1) / strides[i] - 1;
      share_padding(i, std::max<std::int64_t>(steps * strides[i] + extent(i) - sizes[i], 0));
    }
  }

  // How many places the window takes along an axis.
  [[nodiscard]] std::int64_t stops(std::size_t i) const {
    return within(sizes[i] + before[i] + after[i] - extent(i), 0, INT64_MAX,
                  "room for the window") /
               strides[i] +
           1;
  }

  [[nodiscard]] Attributes attributes(core::Attribute extra) const {
    return {{STEPDOWN_ATTR_STRIDES, strides},
            {STEPDOWN_ATTR_DILATIONS, dilations},
            {STEPDOWN_ATTR_PADS_BEFORE, before},
            {STEPDOWN_ATTR_PADS_AFTER, after},
            std::move(extra)};
  }
};

Window convolution_window(const Context& in, Value x, Value weights);
Attributes convolution_attributes(const Context& in, Value x, Value weights);

}  // namespace stepdown::core::onnx
