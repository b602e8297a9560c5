// The stages, the most telling first.
#pragma once

#include "tools/gpu_kit/stage.hpp"

namespace stepdown::kit {

struct StageEntry {
  std::string name;
  std::string about;
  void (*run)(const Stage& stage);
};

// Each has a log, and a report is at most eight files, so there are at most seven.
const std::vector<StageEntry>& all_stages();

}  // namespace stepdown::kit
