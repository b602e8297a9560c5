// Finding out whether a backend works.
#pragma once

#include "core/backends/catalog.hpp"
#include "core/backends/options.hpp"
#include "core/backends/verdict.hpp"

namespace stepdown::core {

plugin::Settings settings_for(const std::string& backend, const Options& options);

// Whatever is wrong with the backend is in the verdict; it throws only for the user's options.
Verdict probe(const PluginEntry& entry, const Options& options);

}  // namespace stepdown::core
