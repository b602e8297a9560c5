#include "sdk/onnxruntime/logger.hpp"

#include <cstdio>

#include "sdk/onnxruntime/status.hpp"

namespace stepdown::ort {

void Logger::write(OrtLoggingLevel severity, const std::string& line) const {
  if (!takes(severity)) return;
  if (function != nullptr) {
    function(parameter, severity, "stepdown", id.c_str(), "", line.c_str());
  } else {
    std::fprintf(stderr, "%s\n", line.c_str());
  }
}

OrtLoggingLevel severity_from(int number) {
  if (number < ORT_LOGGING_LEVEL_VERBOSE || number > ORT_LOGGING_LEVEL_FATAL) {
    fail_argument("A log severity is from 0 to 4, not " + std::to_string(number) + ".");
  }
  return static_cast<OrtLoggingLevel>(number);
}

}  // namespace stepdown::ort
