// The chain as one plan sees it: which backends are left for it, each opened when it is first
// asked.
#pragma once

#include "core/chain/chain.hpp"
#include "core/plan/budget.hpp"

namespace stepdown::core {

// Devices that have failed to run a plan, by id.
using FailedDevices = std::map<std::string, Failure>;

// A link, and whether this plan may use it.
struct Offer {
  const Link& link;
  const Device* device;  // Null if it takes no part in this plan.
  Reason reason;         // Why not.
  bool is_left_out;      // Of this plan alone: it failed in this call, or has no room for it.
};

class PlanBackends {
 public:
  // Borrows all of these. `bindings` are null unless the graph starts at the model's inputs.
  PlanBackends(Chain& chain, const FailedDevices& failed_devices, const Bindings* bindings,
               const Graph& graph)
      : chain_(chain), failed_devices_(failed_devices), bindings_(bindings), graph_(graph) {}

  [[nodiscard]] const Options& options() const { return chain_.options(); }
  // Where to start. Under `strict`, that is the only one.
  [[nodiscard]] std::size_t first() const { return options().strict ? chain_.first() : 0; }

  // Null past the end.
  const Offer* at(std::size_t position);

  [[nodiscard]] const std::map<std::size_t, Offer>& reached() const { return offers_; }
  // Of the first shared backend that was reached.
  [[nodiscard]] const std::optional<SharedGpuBudget>& gpu_budget() const { return gpu_budget_; }

 private:
  std::optional<Reason> why_left_out(const Link& link);
  std::optional<Reason> over_shared_budget(const Link& link);

  Chain& chain_;
  const FailedDevices& failed_devices_;
  const Bindings* bindings_;
  const Graph& graph_;
  std::map<std::size_t, Offer> offers_;
  std::optional<SharedGpuBudget> gpu_budget_;
  std::map<std::string, Reason> over_budget_;  // By domain.
};

}  // namespace stepdown::core
