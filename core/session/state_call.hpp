// A state's part in one run.
#pragma once

#include "core/plan/plan.hpp"
#include "core/session/inputs.hpp"
#include "core/session/outputs.hpp"
#include "core/session/session_state.hpp"

namespace stepdown::core {

// The state's contents change in `commit` alone, so a run that fails or is cancelled leaves them as
// they were. It borrows all its arguments.
class StateCall {
 public:
  // Fills in the feeds of the state's inputs. One that the caller gave takes the place of what the
  // state holds. One that neither has starts empty if it is a cache, and otherwise as zeros.
  StateCall(SessionState& state, const onnx::Model& model, std::span<Feed> feeds);
  StateCall(const StateCall&) = delete;
  StateCall& operator=(const StateCall&) = delete;
  ~StateCall();

  void bind(Bindings& bindings) const { bindings.bind_state(state_.pairs_, cache_feeds_); }
  // Throws if one is for an output that the state takes.
  void check(std::span<const Destination> destinations) const;

  // Gives each feed its data, in the form that the plan takes. Null stands for any plan.
  void provide_for(const Plan* plan);
  [[nodiscard]] std::span<StateTensor* const> tensors() const { return tensors_; }
  // After a run that failed, which may have left their mirrors unfinished.
  void leave_devices();

  // To an error about shapes, which names inputs that the caller never gave. False for any other.
  bool add_remedy(Reason& reason) const;

  // Takes the state's outputs out of those of the last plan, and leaves them without a type.
  void commit(const Plan& plan, std::vector<Tensor>& outputs);

 private:
  void offer_buffer(std::size_t pair);
  [[nodiscard]] bool is_unchanged(std::size_t pair, const Tensor& output) const;

  SessionState& state_;
  SessionState::InUse in_use_;
  const onnx::Model& model_;
  std::span<Feed> feeds_;
  // The rest is by pair.
  std::vector<StateTensor> given_;  // For this call, in the place of the state's own.
  std::vector<StateTensor*> tensors_;
  std::vector<CacheFeeds> cache_feeds_;
  std::vector<std::vector<std::int32_t>> lengths_;
  bool is_committed_ = false;
};

}  // namespace stepdown::core
