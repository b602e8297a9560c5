// MNIST's files.
#pragma once

#include "tools/stepdown/formats/array.hpp"

namespace stepdown::tools {

bool is_gzipped(std::string_view contents);
std::string gunzip(std::string_view contents);

bool is_idx(std::string_view contents);
Tensor parse_idx(std::string_view contents);

}  // namespace stepdown::tools
