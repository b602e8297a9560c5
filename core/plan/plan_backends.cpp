#include "core/plan/plan_backends.hpp"

namespace stepdown::core {

const Offer* PlanBackends::at(std::size_t position) {
  if (const auto known = offers_.find(position); known != offers_.end()) return &known->second;
  turn_.take();
  const Link* link = chain_.at(position);
  if (link == nullptr) return nullptr;
  const std::optional<Reason> left_out = why_left_out(*link);
  if (!left_out) chain_.open(position);
  next_resume_ = std::min(next_resume_, chain_.next_resume());
  Offer offer{.link = *link,
              .device = link->device.get(),
              .reason = left_out.value_or(link->reason),
              .is_left_out = left_out.has_value()};
  if (left_out) {
    offer.device = nullptr;
    offer.link.device = nullptr;
  }
  return &offers_.emplace(position, std::move(offer)).first->second;
}

std::vector<std::shared_ptr<const Device>> PlanBackends::devices() const {
  std::vector<std::shared_ptr<const Device>> open;
  for (const auto& [position, offer] : offers_) {
    if (offer.device != nullptr) open.push_back(offer.link.device);
  }
  return open;
}

std::optional<Reason> PlanBackends::why_left_out(const Link& link) {
  if (!link.is_usable()) return std::nullopt;  // It has a reason of its own.
  const auto failed = failed_devices_.find(link.id);
  if (failed != failed_devices_.end()) return failed->second.reason();
  return over_shared_budget(link);
}

// Another backend on the same device would take the same room from the workers that keep it.
std::optional<Reason> PlanBackends::over_shared_budget(const Link& link) {
  if (!link.share || !link.info) return std::nullopt;
  if (over_budget_.contains(link.info->domain)) return over_budget_.at(link.info->domain);
  SharedGpuBudget gpu_budget{link.id, *link.share,
                             gpu_budget_ ? gpu_budget_->need : estimated_need(graph_)};
  if (bindings_ != nullptr) gpu_budget.find_largest_batch(*bindings_);
  if (!gpu_budget_) gpu_budget_ = gpu_budget;
  if (gpu_budget.share.keeps(gpu_budget.need)) return std::nullopt;
  over_budget_[link.info->domain] = gpu_budget.reason();
  return gpu_budget.reason();
}

}  // namespace stepdown::core
