// Finding out whether a backend works.
#pragma once

#include "core/options/options.hpp"
#include "core/plugin/catalog.hpp"
#include "core/probe/verdict.hpp"

namespace stepdown::core {

// Beside the library, or else in ../bin.
os::Path worker_file();

plugin::Settings settings_for(const std::string& backend, const Options& options);

// Takes the verdict from the cache, or else from stepdown-worker; the plugin stays out of this
// process. Whatever is wrong with the backend is in the verdict; it throws only for the user's
// options.
Verdict probe(const PluginEntry& entry, const Options& options);

}  // namespace stepdown::core
