// Performs the nodes of a host's ops, on the calling thread and between two plans. So a failure
// there is no backend's, and nothing tries it again. Safe from many threads.
#pragma once

#include <mutex>

#include "core/plan/bindings.hpp"
#include "core/session/trace.hpp"

namespace stepdown::core {

class CustomOpRunner {
 public:
  explicit CustomOpRunner(Trace& trace) : trace_(trace) {}

  // Binds the outputs of the node at `position`. Errors name it.
  void perform(std::size_t position, Bindings& bindings);

 private:
  struct LoadedConstant {
    std::uint64_t id = 0;
    Tensor contents{};
  };

  std::optional<Tensor> input_at(onnx::Slot slot, const Bindings& bindings);
  Tensor loaded(onnx::Slot slot, const Constant& constant);

  Trace& trace_;
  std::mutex mutex_;
  // The latest that each slot has held. Or a weight would be read from its file in every run.
  std::unordered_map<onnx::Slot, LoadedConstant> constants_;
};

}  // namespace stepdown::core
