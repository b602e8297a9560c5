// Loading one copy of cuBLAS or cuDNN.
#pragma once

#include "plugins/cuda/discovery/system.hpp"

namespace stepdown::cuda {

// A function of a library that was opened by name. One that the library lacks returns `Absent`.
template <class Signature, auto Absent>
class Function {
 public:
  Function(void* library, const char* name)
      : name_(name), address_(reinterpret_cast<Signature*>(system::symbol(library, name))) {}

  [[nodiscard]] const char* name() const { return name_; }

  template <class... Arguments>
  auto operator()(Arguments... arguments) const {
    return address_ != nullptr ? address_(arguments...) : Absent;
  }

 private:
  const char* name_;
  Signature* address_;
};

// Loads the files of a copy, and returns the last. Throws plugin::Failure.
void* load_copy(const std::string& name, const std::vector<std::string>& files);

// Throws `library.mixed` if a part of this cuDNN was taken from another installation. cuDNN opens
// its parts by name as it needs them, whatever was loaded for it.
void check_cudnn_is_one(const std::vector<std::string>& files);

// Fills in the version, the CUDA version or the defect, from another process: only one copy of a
// name can be loaded in each, and a broken one aborts.
void inspect(Copy& copy);

}  // namespace stepdown::cuda
