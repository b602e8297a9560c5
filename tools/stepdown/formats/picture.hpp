// PNG and JPEG pictures as a model's input.
#pragma once

#include "tools/stepdown/formats/array.hpp"

namespace stepdown::tools {

// A batch of one, upright, in the channels, order of axes, size and type that `port` declares.
// Floats go from 0 to 1 before `normalisation`; uint8 and uint16 pixels stay as they are.
Tensor parse_picture(std::string_view contents, const Port& port,
                     const Normalisation& normalisation);

}  // namespace stepdown::tools
