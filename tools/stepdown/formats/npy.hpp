// NumPy's .npy format.
#pragma once

#include "tools/stepdown/formats/array.hpp"

namespace stepdown::tools {

inline bool is_npy(std::string_view contents) { return contents.starts_with("\x93NUMPY"); }

// In either byte order, by rows or by columns.
Tensor parse_npy(std::string_view contents);

// The file appears whole or not at all. NumPy has no bfloat16, so that is written as float32.
void write_npy(const std::filesystem::path& path, const TensorView& tensor);

}  // namespace stepdown::tools
