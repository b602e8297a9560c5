// Where a session's messages go.
#pragma once

#include <onnxruntime_c_api.h>

#include <string>

namespace stepdown::ort {

struct Logger {
  OrtLoggingFunction function = nullptr;  // The host's. Without one, lines go to standard error.
  void* parameter = nullptr;
  OrtLoggingLevel least_severity = ORT_LOGGING_LEVEL_WARNING;
  std::string id{};

  [[nodiscard]] bool takes(OrtLoggingLevel severity) const { return severity >= least_severity; }
  void write(OrtLoggingLevel severity, const std::string& line) const;
};

// Throws if the number is no severity.
OrtLoggingLevel severity_from(int number);

}  // namespace stepdown::ort
