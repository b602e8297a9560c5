// The edge of the library: no exception gets past it.
#pragma once

#include <string>

#include <stepdown/stepdown.h>

#include "core/os/fork.hpp"

namespace stepdown::core::api {

// The exception that is being handled, as an error for the caller.
stepdown_error* current_error() noexcept;

template <class Body>
stepdown_error* guarded(Body&& body) noexcept {
  const os::InCall call;
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

// Throws `argument.invalid`.
[[noreturn]] void fail_argument(const std::string& message);

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) fail_argument(std::string("Argument '") + name + "' is NULL.");
  return *pointer;
}

// A result argument, which is NULL until the call succeeds.
template <class T>
T*& result(T** pointer, const char* name) {
  return required(pointer, name) = nullptr;
}

}  // namespace stepdown::core::api
