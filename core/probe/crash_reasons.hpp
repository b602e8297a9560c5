// The reasons for a probe that gave no verdict.
#pragma once

#include <stepdown/types.hpp>

#include "core/os/supervisor.hpp"

namespace stepdown::core {

// For a process that ended in any way but cleanly and with a result, during `step`.
Reason reason_for_crash(const os::Outcome& outcome, const std::string& step, double timeout);

// `probe.unavailable`, for a worker that didn't start or gave no answer.
Reason no_worker(const os::Path& program, std::string found);

// `backend.crashed`, for the worker of an isolated backend.
Reason reason_for_death(const os::Outcome& outcome);
Reason backend_crashed(std::string found);

}  // namespace stepdown::core
