// The JSON that users see. docs/json.md describes it.
#pragma once

#include "core/session/session.hpp"

namespace stepdown::core {

std::string report_json(const Session& session);

// Probes every backend. `options` need not be resolved.
std::string backends_json(const Options& options);

}  // namespace stepdown::core
