#include "tools/stepdown/commands/train/means.hpp"

#include <fmt/format.h>

#include <cmath>

namespace stepdown::tools {

void Means::add(const Scores& scores, const Tensor& targets) {
  std::int64_t counted_targets = targets.type().count();
  if (ignore_index_)
    counted_targets -= std::ranges::count(targets.reals(), static_cast<double>(*ignore_index_));
  if (counted_targets == 0) return;  // Its accuracy is NaN.
  const auto weight = static_cast<double>(counted_targets);
  sums_.loss += scores.loss * weight;
  sums_.accuracy += scores.accuracy * weight;
  weight_ += weight;
}

Json Means::json() const { return {{"loss", loss()}, {"accuracy", accuracy()}}; }

std::string Means::text() const {
  if (weight_ == 0) return "no target counts";
  return fmt::format("loss {:#.4g}", loss()) +
         (std::isnan(accuracy()) ? "" : fmt::format(", accuracy {:.2f}%", 100 * accuracy()));
}

}  // namespace stepdown::tools
