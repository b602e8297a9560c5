// How a model is cut up among backends, and what that costs, written out for people.
#pragma once

#include "tools/common/command.hpp"

namespace stepdown::tools {

// A report's subgraphs, copies and declined ops.
std::string plan_text(const Json& report, bool verbose);

}  // namespace stepdown::tools
