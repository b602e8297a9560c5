// A model, its backends and its plans. Every member may be called from many threads at once.
#pragma once

#include <list>
#include <mutex>

#include "core/session/executor.hpp"
#include "core/session/inputs.hpp"

namespace stepdown::core {

struct Event {
  std::string time;
  StepDown step;
};

// What a report is made of.
struct Snapshot {
  std::shared_ptr<const Plan> plan;  // The latest; null before the first.
  std::vector<Decline> chain;        // Every backend reached, in order; no reason if it is usable.
  std::vector<Event> events;
};

class Session {
 public:
  static constexpr std::size_t kMostPlans = 64;
  static constexpr std::size_t kMostEvents = 100;

  Session(onnx::Model model, const Options& options);

  [[nodiscard]] const onnx::Model& model() const { return model_; }

  void prepare(std::span<const Argument> arguments);
  std::vector<Tensor> run(std::span<const Argument> arguments);

  // Never waits for a compilation.
  [[nodiscard]] Snapshot snapshot() const;

 private:
  std::shared_ptr<const Plan> plan_for(std::span<const Feed> feeds);
  std::shared_ptr<const Plan> cached_plan(std::span<const Feed> feeds);
  void note_new_links();
  void record(const StepDown& step, bool expected);
  void tell(const std::string& what, const Reason& reason) const;
  [[nodiscard]] Reason explain(const Failure& failure, const Plan& plan, const Device* device,
                               std::span<const Feed> feeds) const;

  const onnx::Model model_;

  std::mutex planning_;  // Guards the next two. Taken before `mutex_`.
  Chain chain_;
  std::set<std::string> told_;

  mutable std::mutex mutex_;  // Guards the rest, and is never held over a call to a plugin.
  std::list<std::shared_ptr<const Plan>> plans_;  // Latest first.
  std::list<Executor> idle_;
  std::vector<Decline> links_;
  std::deque<Event> events_;
};

}  // namespace stepdown::core
