// Failures: exceptions inside this library, and an OrtStatus at its boundary.
#pragma once

#include <onnxruntime_c_api.h>

#include <stdexcept>
#include <string>
#include <string_view>

struct OrtStatus {
  OrtErrorCode code = ORT_FAIL;
  const char* message = "";
  bool is_static = false;  // Then releasing it does nothing. Any other owns its message.
};

namespace stepdown::ort {

// A failure that this library finds itself. Stepdown's own come as stepdown::Error.
class Failure : public std::runtime_error {
 public:
  Failure(OrtErrorCode code, const std::string& message)
      : std::runtime_error(message), code_(code) {}

  [[nodiscard]] OrtErrorCode code() const { return code_; }

 private:
  OrtErrorCode code_;
};

[[noreturn]] void fail_argument(const std::string& message);
[[noreturn]] void fail_not_implemented(const std::string& message);

// A name in quotes, for a message.
std::string in_quotes(std::string_view name);

// Never null: without memory it is a static status that says so.
OrtStatus* make_status(OrtErrorCode code, std::string_view message) noexcept;

// For a catch block.
OrtStatus* status_of_current_exception() noexcept;

// Null if `work` returns, and the status of its exception if it throws.
template <class Work>
OrtStatus* status_of(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return status_of_current_exception();
  }
}

}  // namespace stepdown::ort
