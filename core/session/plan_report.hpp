// What a report says of its plans as wholes. docs/json.md describes each field.
#pragma once

#include "core/base/json.hpp"
#include "core/session/event_log.hpp"

namespace stepdown::core {

// For all of the reports. Null if there is none.
Json text_or_null(const std::string& text);
Json reason_json(const std::optional<Reason>& reason);

Json subgraphs_json(const Snapshot& snapshot);
Json copies_json(const onnx::Model& model, const Snapshot& snapshot);
Json declined_ops_json(const onnx::Model& model, const Snapshot& snapshot);

}  // namespace stepdown::core
