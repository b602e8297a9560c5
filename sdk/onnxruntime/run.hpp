// One run of a session, for Run, RunAsync and RunWithBinding.
#pragma once

#include <onnxruntime_c_api.h>

#include <span>
#include <string_view>
#include <vector>

#include "sdk/onnxruntime/values.hpp"

namespace stepdown::ort {

// An input, or an output and the tensor that it is to be written to, if the host gives one.
struct NamedValue {
  std::string_view name;
  const OrtValue* value = nullptr;
};

// Returns a value for each of `outputs`. `options` may be null.
std::vector<OrtValue> run_session(const OrtSession& session, const OrtRunOptions* options,
                                  std::span<const NamedValue> inputs,
                                  std::span<const NamedValue> outputs);

}  // namespace stepdown::ort
