#include "sdk/onnxruntime/status.hpp"

#include <memory>
#include <new>

#include <stepdown/types.hpp>

#include "sdk/onnxruntime/table.hpp"

namespace stepdown::ort {
namespace {

OrtStatus out_of_memory{ORT_FAIL, "The process is out of memory. [memory.exhausted]", true};

struct CodePair {
  std::string_view reason;  // A reason's code, or how several start.
  OrtErrorCode code;
};

// Any other reason is ORT_FAIL.
constexpr CodePair kErrorCodes[] = {
    {"argument.invalid", ORT_INVALID_ARGUMENT}, {"option.invalid", ORT_INVALID_ARGUMENT},
    {"input.", ORT_INVALID_ARGUMENT},           {"file.unreadable", ORT_NO_SUCHFILE},
    {"model.invalid", ORT_INVALID_GRAPH},       {"model.unsupported", ORT_NOT_IMPLEMENTED},
    {"op.unsupported", ORT_NOT_IMPLEMENTED},
};

OrtErrorCode error_code_for(const Reason& reason) {
  // ONNX Runtime tells a file that doesn't parse from a graph that is wrong. Stepdown has one code
  // for both.
  const bool does_not_parse =
      reason.required == "an ONNX model" || reason.message.find("cut off") != std::string::npos;
  if (reason.code == "model.invalid" && does_not_parse) return ORT_INVALID_PROTOBUF;
  for (const CodePair& pair : kErrorCodes) {
    if (reason.code.starts_with(pair.reason)) return pair.code;
  }
  return ORT_FAIL;
}

}  // namespace

void fail_argument(const std::string& message) { throw Failure(ORT_INVALID_ARGUMENT, message); }

void fail_not_implemented(const std::string& message) {
  throw Failure(ORT_NOT_IMPLEMENTED, message);
}

std::string in_quotes(std::string_view name) { return std::string("'").append(name).append("'"); }

OrtStatus* make_status(OrtErrorCode code, std::string_view message) noexcept {
  try {
    auto status = std::make_unique<OrtStatus>();
    char* copy = new char[message.size() + 1]();
    message.copy(copy, message.size());
    status->code = code;
    status->message = copy;
    return status.release();
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

OrtStatus* status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return make_status(failure.code(), failure.what());
  } catch (const Error& error) {
    return make_status(error_code_for(error.reason()), error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return make_status(ORT_RUNTIME_EXCEPTION, error.what());
  } catch (...) {
    return make_status(ORT_RUNTIME_EXCEPTION, "A callback threw an exception of an unknown type.");
  }
}

void add_status(OrtApi& api) {
  api.CreateStatus = [](OrtErrorCode code, const char* message) noexcept {
    return make_status(code, message != nullptr ? message : "");
  };
  // ONNX Runtime's C++ wrapper asks these two of a null status, which is success.
  api.GetErrorCode = [](const OrtStatus* status) noexcept {
    return status != nullptr ? status->code : ORT_OK;
  };
  api.GetErrorMessage = [](const OrtStatus* status) noexcept {
    return status != nullptr ? status->message : "";
  };
  api.ReleaseStatus = [](OrtStatus* status) noexcept {
    if (status == nullptr || status->is_static) return;
    delete[] status->message;
    delete status;
  };
}

}  // namespace stepdown::ort
