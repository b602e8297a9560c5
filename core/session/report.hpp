// The JSON that users see. docs/json.md describes it.
#pragma once

#include "core/session/session.hpp"

namespace stepdown::core {

std::string report_json(const Session& session);

struct TrainingReport {
  std::uint64_t steps = 0;
  std::uint64_t updates = 0;
  std::uint64_t pending = 0;
  std::uint64_t examples = 0;
  double learning_rate = 0;
  double weight_decay = 0;
  std::vector<std::string> weights{};  // Those that are learnt.
  std::string note{};
};
// The snapshot's plans are all of `model`.
std::string report_json(const onnx::Model& model, const Snapshot& snapshot, const Options& options,
                        const TrainingReport& training);

// Probes every backend. `options` need not be resolved.
std::string backends_json(const Options& options);

}  // namespace stepdown::core
