// A model, its backends and its plans. Every member may be called from many threads at once.
#pragma once

#include "core/session/executors.hpp"
#include "core/session/inputs.hpp"
#include "core/session/outputs.hpp"
#include "core/session/plans.hpp"

namespace stepdown::core {

class Session {
 public:
  Session(onnx::Model model, const Options& options);

  [[nodiscard]] const onnx::Model& model() const { return model_; }
  [[nodiscard]] const Options& options() const { return plans_.options(); }

  // As far as the shapes don't depend on data.
  void prepare(std::span<const Argument> arguments);
  // If a backend fails, the same call goes on with the next.
  std::vector<Tensor> run(std::span<const Argument> arguments, const Control& control = {},
                          std::span<const Destination> destinations = {});

  [[nodiscard]] Snapshot snapshot() const { return plans_.snapshot(); }

  void start_trace() { trace_.start(); }
  std::string stop_trace() { return trace_.stop(snapshot().events); }

 private:
  struct Outcome {
    std::shared_ptr<const Plan> plan;
    std::vector<Tensor> outputs;
  };

  Outcome run_stretch(const Bindings& bindings, std::size_t start, const Control& control,
                      std::span<const Destination> destinations);

  const onnx::Model model_;
  Plans plans_;
  Executors executors_;
  Trace trace_;
  std::atomic<std::int64_t> draws_ = 0;
  std::int64_t nonce_;
};

}  // namespace stepdown::core
