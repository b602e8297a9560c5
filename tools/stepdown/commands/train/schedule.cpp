#include "tools/stepdown/commands/train/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace stepdown::tools {

double Schedule::factor(std::int64_t update, std::int64_t total_updates) const {
  const auto ratio = [](std::int64_t part, std::int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(std::max<std::int64_t>(whole, 1));
  };
  if (update < warmup) return ratio(update, warmup);
  const std::int64_t decaying_updates = total_updates - warmup;
  if (decay == "linear") return ratio(total_updates - update, decaying_updates);
  if (decay == "cosine")
    return 0.5 * (1 + std::cos(std::numbers::pi * ratio(update - warmup, decaying_updates)));
  return 1;
}

bool UpdateGroups::ends_group(std::int64_t place, std::int64_t next_place) const {
  return next_place >= examples || group_at(next_place) != group_at(place);
}

std::int64_t UpdateGroups::updates_left(std::int64_t place, std::int64_t later_epochs) const {
  // After --resume with another batch size, `place` need not be a multiple of it.
  const std::int64_t last_batch = place + (examples - 1 - place) / batch * batch;
  const std::int64_t in_this_epoch = group_at(last_batch) - group_at(place) + 1;
  const std::int64_t in_a_whole_epoch = group_at(examples - 1) + 1;
  return in_this_epoch + later_epochs * in_a_whole_epoch;
}

}  // namespace stepdown::tools
