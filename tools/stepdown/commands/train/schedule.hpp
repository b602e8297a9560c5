// When the weights are updated, and at what learning rate.
#pragma once

#include <cstdint>
#include <string>

namespace stepdown::tools {

// As get_constant_schedule_with_warmup of the transformers package, and its linear and cosine ones.
struct Schedule {
  std::int64_t warmup = 0;  // Updates.
  std::string decay = "constant";

  [[nodiscard]] bool decays() const { return decay != "constant"; }
  [[nodiscard]] bool is_in_use() const { return decays() || warmup > 0; }
  // What the learning rate is multiplied by in that update of the run, counted from 0.
  [[nodiscard]] double factor(std::int64_t update, std::int64_t total_updates) const;
};

// An epoch's order of examples is cut into groups of `batch * accumulate` places, of which the last
// may be short. The batches that begin in one group make one update.
struct UpdateGroups {
  std::int64_t examples = 0;  // Of one epoch.
  std::int64_t batch = 1;
  std::int64_t accumulate = 1;

  // For the batch that begins at `place`, if the next begins at `next_place`.
  [[nodiscard]] bool ends_group(std::int64_t place, std::int64_t next_place) const;
  // From the batch that begins at `place` to the end of the run.
  [[nodiscard]] std::int64_t updates_left(std::int64_t place, std::int64_t later_epochs) const;

 private:
  [[nodiscard]] std::int64_t group_at(std::int64_t place) const {
    return place / (batch * accumulate);
  }
};

}  // namespace stepdown::tools
