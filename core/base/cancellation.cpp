#include "core/base/cancellation.hpp"

#include <fmt/format.h>

#include <stepdown/types.hpp>

namespace stepdown::core {

Cancellation::Cancellation(double timeout, std::function<bool()> is_cancelled)
    : timeout_(timeout),
      deadline_(timeout > 0 ? os::deadline_in(std::min(timeout, 1e9)) : kNever),
      is_cancelled_(std::move(is_cancelled)) {}

bool Cancellation::should_stop() const {
  if (why_ == Why::kNot && timeout_ > 0 && os::Clock::now() >= deadline_) why_ = Why::kTimedOut;
  if (why_ == Why::kNot && is_cancelled_) {
    const os::OutOfCall out;
    if (is_cancelled_()) why_ = Why::kCancelled;
  }
  return why_ != Why::kNot;
}

void Cancellation::check() const {
  if (!should_stop()) return;
  if (why_ == Why::kCancelled) {
    throw Error({.code = "run.cancelled",
                 .message = "The run was cancelled.",
                 .remedy = "Run it again if the result is still wanted."});
  }
  throw Error({.code = "run.timed_out",
               .message = "The run didn't finish in time.",
               .required = fmt::format("a result within {:g} s", timeout_),
               .remedy = "Allow more time, or use a smaller batch. A session's first run also "
                         "reads the weights, unless `prepare` has."});
}

}  // namespace stepdown::core
