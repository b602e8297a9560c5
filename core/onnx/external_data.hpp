// Where a model's external data is, if that is not beside the model's own file.
#pragma once

#include <map>

#include "core/graph/tensor.hpp"
#include "core/os/file.hpp"

namespace stepdown::core::onnx {

// A model must not be able to read the host's other files. So this gives a tensor's `location` in
// its one normal spelling, or nothing if it would lead out of the folder that it is relative to.
std::optional<os::Path> confined_location(const std::string& location);

// Copies share the files' contents.
class ExternalData {
 public:
  // Copies the contents. Throws `argument.invalid` if no model could name this location, or if it
  // has been added before.
  void add_file(const std::string& location, std::span<const std::byte> contents);
  // The bytes of one that was added, or null. `location` is a confined one.
  [[nodiscard]] const Tensor* find_file(const os::Path& location) const;
  [[nodiscard]] std::vector<std::string> locations() const;

  os::Path folder{};  // Of the files that were not added. Empty for that of the model.

 private:
  std::map<os::Path, Tensor> files_{};
};

}  // namespace stepdown::core::onnx
