// A model, its backends and its plans. Every member may be called from many threads at once.
#pragma once

#include "core/session/inputs.hpp"
#include "core/session/runner.hpp"

namespace stepdown::core {

class Session {
 public:
  Session(onnx::Model model, const Options& options);

  [[nodiscard]] const onnx::Model& model() const { return model_; }
  [[nodiscard]] const Options& options() const { return runner_.options(); }

  // As far as the shapes don't depend on data.
  void prepare(std::span<const Argument> arguments);
  // If a backend fails, the same call goes on with the next. The outputs that a state takes come
  // back without a type.
  std::vector<Tensor> run(std::span<const Argument> arguments,
                          const Cancellation& cancellation = {},
                          std::span<const Destination> destinations = {},
                          SessionState* state = nullptr);

  [[nodiscard]] std::unique_ptr<SessionState> make_state(std::span<const PairNames> names) const {
    return std::make_unique<SessionState>(id_, model_, names);
  }

  [[nodiscard]] Snapshot snapshot() const { return runner_.snapshot(); }

  void start_trace() { runner_.trace().start(); }
  void stop_trace(const std::function<void(const std::string&)>& take) {
    runner_.trace().stop(snapshot().events, take);
  }

 private:
  std::vector<Tensor> run_segments(Bindings& bindings, const Cancellation& cancellation,
                                   std::span<const Destination> destinations, StateCall* carried);

  const std::uint64_t id_;  // Among those of this process.
  const onnx::Model model_;
  Runner runner_;
  std::atomic<std::int64_t> draws_ = 0;
  std::int64_t nonce_;
};

}  // namespace stepdown::core
