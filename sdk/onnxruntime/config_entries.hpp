// The settings of a session that ONNX Runtime takes as pairs of texts.
#pragma once

#include "sdk/onnxruntime/key_values.hpp"

namespace stepdown::ort {

// Throws for one that would change a result, or promises a file. The others only tune.
void check_config_entries(const TextMap& entries);

bool may_fall_back_to_cpu(const TextMap& entries);

// Empty if none is named.
std::string external_data_folder(const TextMap& entries);

}  // namespace stepdown::ort
