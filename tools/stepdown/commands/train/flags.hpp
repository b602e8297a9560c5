// The command line of `stepdown train`.
#pragma once

#include "tools/stepdown/commands/inputs.hpp"
#include "tools/stepdown/commands/train/schedule.hpp"

namespace stepdown::tools {

struct TrainFlags {
  CommonFlags common;
  InputFlags inputs;
  std::vector<std::string> test_inputs;
  Training training;
  Schedule schedule;
  std::string model;
  std::string targets;
  std::string test_targets;
  std::string output;
  std::string predictions;
  std::int64_t epochs = 1;
  std::int64_t batch = 64;
  double checkpoint_every = 30;
  bool resume = false;

  void add_to(CLI::App& app);

  [[nodiscard]] std::string checkpoint() const { return output + ".checkpoint"; }
  // The flags that decide what is learnt from the data, and that --resume may change.
  [[nodiscard]] std::string settings() const;
  // Throws if a result has no place to go, so that no training is in vain.
  void check_outputs() const;
};

}  // namespace stepdown::tools
