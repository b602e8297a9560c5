// Windows has no fork.

#include "core/os/fork.hpp"

namespace stepdown::core::os {

InCall::InCall() noexcept = default;
InCall::~InCall() = default;
OutOfCall::OutOfCall() noexcept : depth_(0) {}
OutOfCall::~OutOfCall() = default;

unsigned generation() noexcept { return 0; }

}  // namespace stepdown::core::os
