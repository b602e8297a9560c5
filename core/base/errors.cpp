#include "core/base/errors.hpp"

#include "core/base/text.hpp"

namespace stepdown::core {

void fail_shape(std::string message, std::string found, std::string required) {
  throw Error({"input.shape", std::move(message), std::move(found), std::move(required),
               "Give the inputs shapes that the model was made for."});
}

void fail_invalid(std::string message, std::string found, std::string required) {
  throw Error(
      {"model.invalid", std::move(message), std::move(found), std::move(required), kDownloadAgain});
}

void fail_unsupported(std::string message, std::string found, std::string required) {
  throw Error({"model.unsupported", std::move(message), std::move(found), std::move(required),
               kTryAnotherFile});
}

void fail_limit(std::string message, std::string found, std::string required) {
  throw Error({"limit.exceeded", std::move(message), std::move(found), std::move(required),
               "Use smaller inputs, or check the values that decide this size."});
}

Reason at_limit(std::string found) {
  return {.code = "process.at_limit",
          .message = "The process is at or near one of its limits.",
          .found = std::move(found),
          .required = "some file descriptors, threads and address space to spare",
          .remedy =
              "Free some, or raise the limit (`ulimit -a` shows them). A session tries again by "
              "itself."};
}

Reason failed_near_limit(const std::string& scarce_resource, const Reason& failure) {
  std::string found = "a shortage of " + scarce_resource + ", and then " + failure.code;
  if (!failure.found.empty()) found += " (" + failure.found + ")";
  return at_limit(std::move(found));
}

Reason over_budget(const std::string& what, std::uint64_t needed, std::uint64_t available) {
  return {.code = "memory.over_budget",
          .message = what + " needs more memory than there is.",
          .found = bytes_text(available),
          .required = bytes_text(needed),
          .remedy = "Use a smaller batch or smaller inputs."};
}

}  // namespace stepdown::core
