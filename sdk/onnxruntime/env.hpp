// The environment. As in ONNX Runtime, a process has one at a time: while it lives, creating
// another gives the same one, with the settings that it has.
#pragma once

#include <onnxruntime_c_api.h>

#include "sdk/onnxruntime/logger.hpp"

namespace stepdown::ort {

// What a session takes from the environment when it is opened.
struct EnvSettings {
  Logger logger{};
  int threads = 0;  // For a session that asks for the global thread pools. 0 is the default.
};

EnvSettings settings_of(const OrtEnv& env);

}  // namespace stepdown::ort
