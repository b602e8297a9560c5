// Which way up a picture is. A camera stores the pixels as its sensor lay, and notes in the file's
// Exif data how to turn them.
#pragma once

#include <string_view>

namespace stepdown::tools {

// The upright picture's pixel (x, y) is found by swapping the two if `transposed`, and then
// counting from the right or from the bottom of the stored one.
struct Orientation {
  bool transposed = false;
  bool from_right = false;
  bool from_bottom = false;

  bool operator==(const Orientation&) const = default;
};

// Of a PNG or JPEG file. One that doesn't say is upright.
Orientation orientation_of(std::string_view contents);

}  // namespace stepdown::tools
