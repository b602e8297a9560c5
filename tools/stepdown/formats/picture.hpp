// PNG and JPEG pictures as a model's input. Any thread may call these.
#pragma once

#include "tools/stepdown/formats/array.hpp"

namespace stepdown::tools {

// By the first bytes of a file.
bool is_picture(std::string_view start);

// Whether the last bytes of a picture's file hold its format's end marker. If not, the file is cut
// off, or has other data after the picture.
bool has_end_marker(std::string_view start, std::string_view end);

// Throws if it can't be decoded.
void check_picture(std::string_view contents);

// A batch of one, upright, in the channels, order of axes, size and type that `port` declares.
// `size` stands in for the sizes that `port` leaves free. Floats go from 0 to 1 before
// `normalisation`; uint8 and uint16 pixels stay as they are.
Tensor parse_picture(std::string_view contents, const Port& port,
                     const Normalisation& normalisation, PictureSize size);

// Throws if `port` takes no picture at all.
bool has_free_size(const Port& port);

// Of what parse_picture gave for that port.
PictureSize size_of_picture(const Tensor& picture, const Port& port);

}  // namespace stepdown::tools
