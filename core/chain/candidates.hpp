// The backends that a session's options ask for, before any is probed.
#pragma once

#include "core/options/options.hpp"
#include "core/plugin/catalog.hpp"

namespace stepdown::core {

struct Candidate {
  PluginEntry entry;
  BackendChoice choice;
};

// In the order of the chain. Throws if the options name a backend that `plugins` lacks.
std::vector<Candidate> candidates(const std::vector<PluginEntry>& plugins, const Options& options);

}  // namespace stepdown::core
