#include "core/api/errors.hpp"

#include <memory>
#include <new>

#include <stepdown/types.hpp>

#include "core/base/errors.hpp"
#include "core/base/text.hpp"
#include "core/os/file.hpp"

struct stepdown_error {
  stepdown_reason flat;
  stepdown::Reason* owned;  // Null for the one error that needs no memory.
};

namespace stepdown::core::api {
namespace {

stepdown_error out_of_memory{
    {sizeof(stepdown_reason), "memory.exhausted", "The process ran out of memory.", nullptr,
     nullptr, "Use a smaller batch, or free some memory."},
    nullptr};

Reason current_reason() {
  const auto internal = [](const char* found) {
    return Reason{.code = "internal.error",
                  .message = "Stepdown met a case that it doesn't handle.",
                  .found = found,
                  .remedy = "Report this, with the model and the output of `rtinfo --verbose`."};
  };
  try {
    throw;
  } catch (const Error& error) {
    return error.reason();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::system_error& error) {
    return os::is_shortage(error.code()) ? at_limit(error.code().message())
                                         : internal(error.what());
  } catch (const std::exception& error) {
    return internal(error.what());
  } catch (...) {
    return internal("an exception of unknown type");
  }
}

}  // namespace

stepdown_error* current_error() noexcept {
  try {
    auto reason = std::make_unique<Reason>(current_reason());
    for (std::string* text :
         {&reason->code, &reason->message, &reason->found, &reason->required, &reason->remedy}) {
      *text = printable(std::move(*text));
    }
    auto* error = new stepdown_error{reason->to_c(), nullptr};
    error->owned = reason.release();
    return error;
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

void fail_argument(const std::string& message) {
  throw Error({.code = "argument.invalid",
               .message = message,
               .remedy = "Correct the call; stepdown.h has each function's contract."});
}

}  // namespace stepdown::core::api

const stepdown_reason* stepdown_error_reason(const stepdown_error* error) {
  return error != nullptr ? &error->flat : nullptr;
}

void stepdown_error_free(stepdown_error* error) {
  if (error == nullptr || error->owned == nullptr) return;
  delete error->owned;
  delete error;
}
