#include "core/backends/self_test.hpp"

#include <fmt/format.h>

#include "core/backends/trial.hpp"

namespace stepdown::core {
namespace {

// Each op is tried on the first of these that the device takes.
constexpr Type kTriedTypes[] = {STEPDOWN_FLOAT32, STEPDOWN_FLOAT16, STEPDOWN_BFLOAT16,
                                STEPDOWN_FLOAT64, STEPDOWN_INT64,   STEPDOWN_INT32,
                                STEPDOWN_INT8};

Reason failed(const std::string& what, const Reason& said) {
  // A plugin that knows what is wrong with the machine says it better.
  for (const std::string_view area : {"device.", "driver.", "library."}) {
    if (said.code.starts_with(area)) return said;
  }
  return {
      .code = "selftest.failed",
      .message = fmt::format("The backend failed to compute {}, which it claims.", what),
      .found = said.found.empty() ? said.message : fmt::format("{} ({})", said.message, said.found),
      .required = "a result",
      .remedy =
          "If a policy forbids executable memory (SELinux, MemoryDenyWriteExecute, seccomp), "
          "lift it: backends generate code. Else free some memory, or report this."};
}

struct Tally {
  int passed = 0;
  std::optional<Reason> failure;
  std::string refusal;
};

void try_sample(const Device& device, const Sample& sample, const std::string& what, Tally& tally) {
  try {
    if (const auto refusal = refusal_of(device, sample.graph)) {
      tally.refusal = refusal->found;
      return;
    }
    tally.failure = Trial(device, sample.graph).run(sample, tolerance_of(device));
    if (tally.failure)
      tally.failure->message = fmt::format("The backend computed {} wrongly.", what);
    ++tally.passed;
  } catch (const Failure& failure) {
    tally.refusal = failure.reason().found;
    if (failure.status() != STEPDOWN_UNSUPPORTED) tally.failure = failed(what, failure.reason());
  }
}

}  // namespace

std::optional<Reason> self_test(const Device& device,
                                const std::function<void(const std::string&)>& step) {
  Tally tally;
  for (const OpInfo& info : all_ops()) {
    step(fmt::format("testing {}", info.name));
    const int before = tally.passed;
    for (const Type type : kTriedTypes) {
      if (tally.passed > before) break;
      for (unsigned form = 0; form < 2 && takes_type(info.op, type); ++form) {
        try_sample(device, make_sample(info.op, type, form),
                   fmt::format("{} in {}", info.name, type_info(type).name), tally);
        if (tally.failure) return tally.failure;
      }
    }
  }
  if (tally.passed > 0) return std::nullopt;
  return Reason{
      .code = "selftest.nothing_claimed",
      .message = "The device works, but the backend takes no op that could be tested on it.",
      .found = tally.refusal,
      .required = "one right answer before it is used",
      .remedy = "Use another backend, or a version of this plugin that computes."};
}

}  // namespace stepdown::core
