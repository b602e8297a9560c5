// Execution providers. ONNX Runtime's CPU provider means Stepdown's CPU backends, and its CUDA
// provider means the whole chain.
#pragma once

#include <optional>
#include <string_view>

#include <stepdown/stepdown.hpp>

namespace stepdown::ort {

struct Provider {
  bool is_cuda = false;
  std::optional<int> device{};  // Without one, Stepdown chooses.
};

// Sets the options that choose the backends.
void choose_backends(Options& options, const Provider& provider);

// For an id such as "cudnn:0".
bool is_on_gpu(std::string_view backend);

}  // namespace stepdown::ort
