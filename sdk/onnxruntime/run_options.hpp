// What the host asks of a run.
#pragma once

#include <onnxruntime_c_api.h>

#include <atomic>
#include <string>

#include "sdk/onnxruntime/key_values.hpp"

struct OrtRunOptions {
  std::atomic<bool> terminate = false;  // Another thread sets it, during the run.

  // These are kept only to be read back.
  int log_severity = -1;
  int log_verbosity = 0;
  std::string tag{};
  stepdown::ort::TextMap config_entries{};
};
