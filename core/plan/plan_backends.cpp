#include "core/plan/plan_backends.hpp"

namespace stepdown::core {

const Offer* Roster::at(std::size_t position) {
  if (const auto known = offers_.find(position); known != offers_.end()) return &known->second;
  const Link* link = chain_.at(position);
  if (link == nullptr) return nullptr;
  std::optional<Reason> refusal;
  if (link->info)
    refusal = bars_.contains(link->id) ? bars_.at(link->id).reason() : crowded_out(*link);
  if (!refusal) chain_.open(position);
  const Offer offer{*link, refusal ? nullptr : link->device.get(), refusal.value_or(link->reason),
                    refusal.has_value()};
  return &offers_.emplace(position, offer).first->second;
}

// Another backend on the same device would take the same room from the workers that keep it.
std::optional<Reason> Roster::crowded_out(const Link& link) {
  if (!link.share || !link.info) return std::nullopt;
  if (crowded_.contains(link.info->domain)) return crowded_.at(link.info->domain);
  Crowd crowd{link.id, *link.share, crowd_ ? crowd_->need : estimated_need(graph_)};
  if (bindings_ != nullptr) crowd.find_largest_batch(bindings_->model(), bindings_->inputs());
  if (!crowd_) crowd_ = crowd;
  if (crowd.share.keeps(crowd.need)) return std::nullopt;
  return crowded_[link.info->domain] = crowd.reason();
}

}  // namespace stepdown::core
