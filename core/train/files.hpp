// What a trainer reads and writes.
#pragma once

#include "core/os/storage.hpp"
#include "core/train/trainable.hpp"

namespace stepdown::core {

// `what` begins its errors: "The model".
std::string read_whole(const os::Path& path, const std::string& what);
// Replaces the file whole or not at all.
void write_whole(const os::Path& path, std::string_view contents);

// The ONNX file `original` with these weights, for inference. It needs no other file.
std::string trained_model(std::string_view original, const Trainable& model,
                          std::map<std::string, Tensor> weights);

}  // namespace stepdown::core
