// Between the structs of stepdown.h and the core's.
#pragma once

#include "core/api/errors.hpp"
#include "core/onnx/reader.hpp"
#include "core/options/options.hpp"
#include "core/plugin/abi.hpp"
#include "core/session/inputs.hpp"

struct stepdown_options {
  stepdown::core::Options options;
  // These go to the model alone, so that a session holds only the files that its weights lie in.
  stepdown::core::onnx::Supplements supplements;

  static stepdown::core::Options or_default(const stepdown_options* given) {
    return given != nullptr ? given->options : stepdown::core::Options();
  }

  static stepdown::core::onnx::Supplements supplements_of(const stepdown_options* given) {
    if (given == nullptr) return {};
    stepdown::core::onnx::Supplements all = given->supplements;
    all.external_data.folder = given->options.external_data_dir;
    return all;
  }
};

namespace stepdown::core::api {

// A model's inputs or outputs as C data. Borrows them.
class FlatPorts {
 public:
  explicit FlatPorts(const std::vector<onnx::Port>& ports) {
    axis_names_.reserve(ports.size());
    for (const onnx::Port& port : ports) {
      axis_names_.push_back(c_strings(port.axis_names));
      ports_.push_back({sizeof(stepdown_port), port.name.c_str(), port.type,
                        port.shape ? std::ssize(*port.shape) : -1,
                        port.shape ? port.shape->data() : nullptr, axis_names_.back().data()});
    }
  }

  [[nodiscard]] const stepdown_port* at(std::size_t index) const {
    return index < ports_.size() ? &ports_[index] : nullptr;
  }

 private:
  std::vector<std::vector<const char*>> axis_names_;
  std::vector<stepdown_port> ports_;
};

// Borrows it.
class FlatMetadata {
 public:
  explicit FlatMetadata(const onnx::Metadata& metadata);
  FlatMetadata(const FlatMetadata&) = delete;
  FlatMetadata& operator=(const FlatMetadata&) = delete;

  [[nodiscard]] const stepdown_metadata* get() const { return &flat_; }

 private:
  std::vector<const char*> keys_;
  std::vector<const char*> values_;
  stepdown_metadata flat_{};
};

// The caller's structs are of the size that its header gave them, which is `smallest` at least.
template <class T>
const T& element(const T* first, std::size_t index, std::size_t smallest, const char* name) {
  const std::size_t stride = required(first, name).struct_size;
  if (stride < smallest || stride % alignof(T) != 0) {
    fail_argument(std::string("The struct_size of '") + name + "' is not the size of its struct.");
  }
  return *reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(first) + index * stride);
}

std::vector<Argument> arguments(const stepdown_tensor* first, std::size_t count);

// For stepdown_string_free.
char* copy_out(const std::string& text);

}  // namespace stepdown::core::api
