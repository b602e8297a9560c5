// Plans one graph and runs it. If a backend fails, the same call goes on with the next. Safe from
// many threads.
#pragma once

#include "core/session/executor_pool.hpp"
#include "core/session/outputs.hpp"
#include "core/session/plan_cache.hpp"

namespace stepdown::core {

class Runner {
 public:
  struct Outcome {
    std::shared_ptr<const Plan> plan;
    std::vector<Tensor> outputs;
  };

  Runner(const Options& options, Specialising specialising)
      : plans_(options, std::move(specialising)) {}

  [[nodiscard]] const Options& options() const { return plans_.options(); }
  [[nodiscard]] Snapshot snapshot() const { return plans_.snapshot(); }
  Trace& trace() { return trace_; }

  void prepare(const Bindings& bindings);
  // `destinations` are for the model's outputs.
  Outcome run(const Bindings& bindings, std::size_t start, const Cancellation& cancellation,
              std::span<const Destination> destinations, State* state = nullptr);

 private:
  PlanCache plans_;
  ExecutorPool executors_;
  Trace trace_;
};

}  // namespace stepdown::core
