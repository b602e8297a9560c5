// A Stepdown session, and its inputs and outputs as the host sees them.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <stepdown/stepdown.hpp>

#include "sdk/onnxruntime/profile.hpp"
#include "sdk/onnxruntime/values.hpp"

struct OrtSession {
  stepdown::Session session;
  // As the model declares them.
  std::vector<stepdown::Port> inputs = session.inputs();
  std::vector<stepdown::Port> outputs = session.outputs();
  std::vector<stepdown::Port> initializers = session.overridable_initializers();

  std::map<std::string, std::int64_t> fixed_sizes{};        // By the name of a free axis.
  std::map<std::string, OrtValue> replaced_initializers{};  // Inputs of each run that lacks them.
  std::unique_ptr<stepdown::ort::Profile> profile{};
};

namespace stepdown::ort {

// These throw if the model has none of that name. An overridable initializer is an input here.
const Port& input_named(const OrtSession& session, std::string_view name);
const Port& output_named(const OrtSession& session, std::string_view name);

}  // namespace stepdown::ort
