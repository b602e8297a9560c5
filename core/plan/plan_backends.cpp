#include "core/plan/plan_backends.hpp"

namespace stepdown::core {

const Offer* PlanBackends::at(std::size_t position) {
  if (const auto known = offers_.find(position); known != offers_.end()) return &known->second;
  const Link* link = chain_.at(position);
  if (link == nullptr) return nullptr;
  std::optional<Reason> refusal;
  if (link->info)
    refusal = failed_devices_.contains(link->id) ? failed_devices_.at(link->id).reason()
                                                 : over_shared_budget(*link);
  if (!refusal) chain_.open(position);
  const Offer offer{*link, refusal ? nullptr : link->device.get(), refusal.value_or(link->reason),
                    refusal.has_value()};
  return &offers_.emplace(position, offer).first->second;
}

// Another backend on the same device would take the same room from the workers that keep it.
std::optional<Reason> PlanBackends::over_shared_budget(const Link& link) {
  if (!link.share || !link.info) return std::nullopt;
  if (over_budget_.contains(link.info->domain)) return over_budget_.at(link.info->domain);
  SharedGpuBudget gpu_budget{link.id, *link.share,
                             gpu_budget_ ? gpu_budget_->need : estimated_need(graph_)};
  if (bindings_ != nullptr) gpu_budget.find_largest_batch(bindings_->model(), bindings_->inputs());
  if (!gpu_budget_) gpu_budget_ = gpu_budget;
  if (gpu_budget.share.keeps(gpu_budget.need)) return std::nullopt;
  return over_budget_[link.info->domain] = gpu_budget.reason();
}

}  // namespace stepdown::core
