// NVIDIA's management library, which answers without a context. It only ever explains a failure.
#pragma once

#include "plugins/cuda/discovery/libraries.hpp"

namespace stepdown::cuda {

// Where it is absent or doesn't start, it knows nothing.
class Nvml {
 public:
  explicit Nvml(const std::string& driver_path);  // It lies beside the driver.
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  [[nodiscard]] std::optional<std::uint64_t> free_memory(const std::string& bus) const;
  // Whether a GPU is in MIG mode and shows this process no instance.
  [[nodiscard]] bool has_undivided_mig_gpu() const;

 private:
  using Handle = void*;

  // Whether the function is there and succeeds.
  template <class... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    return library_ != nullptr &&
           Function<int(Arguments...), -1>(library_, name)(arguments...) == 0;
  }
  [[nodiscard]] bool has_instance(Handle gpu) const;

  void* library_ = nullptr;
};

}  // namespace stepdown::cuda
