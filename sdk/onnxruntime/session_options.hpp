// What the host asks of a session. Nothing here takes effect until one is opened.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "sdk/onnxruntime/key_values.hpp"
#include "sdk/onnxruntime/providers.hpp"
#include "sdk/onnxruntime/values.hpp"

struct OrtSessionOptions {
  std::optional<stepdown::ort::Provider> provider{};  // The first that was appended.
  bool policy_prefers_gpu = false;                    // Counts only without one.
  int threads = 0;                                    // 0 is the default.
  bool uses_global_threads = false;
  mutable bool is_load_cancelled = false;  // Only through an atomic_ref: another thread sets it.
  std::map<std::string, std::int64_t> fixed_sizes{};  // By the name of a free axis.
  std::map<std::string, OrtValue> initializers{};
  std::optional<std::string> profile_prefix{};
  stepdown::ort::TextMap config_entries{};

  // Each of these that is set takes the place of the environment's.
  OrtLoggingFunction log_function = nullptr;
  void* log_parameter = nullptr;
  std::optional<OrtLoggingLevel> log_severity{};
  std::string log_id{};
};
