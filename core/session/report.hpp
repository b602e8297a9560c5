// The JSON that users see. docs/json.md describes it.
#pragma once

#include "core/session/session.hpp"

namespace stepdown::core {

std::string report_json(const Session& session);

struct TrainingProgress {
  std::uint64_t steps = 0;
  std::uint64_t examples = 0;
  std::vector<std::string> weights{};  // Those that are learnt.
  std::string note{};                  // The caller's, which checkpoints carry.
};
std::string report_json(const onnx::Model& model, const Runner& runner,
                        const TrainingProgress& training);

// Probes every backend. `options` need not be resolved.
std::string backends_json(const Options& options);

}  // namespace stepdown::core
