#include "core/base/reason_codes.hpp"

namespace stepdown::core {
namespace {

using enum Cure;
using enum Fault;
using enum Keep;
using enum Retry;
using enum Warn;

// clang-format off
constexpr ReasonPolicy kCodes[] = {
  // code                        fault     retry               keep           cure          warn
  {"argument.invalid",           kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"backend.crashed",            kOther,   kThisBackendOnly,   kUntilChanged, kSoftware,    kAlways},
  {"backend.failed",             kOther,   kThisBackendOnly,   kBriefly,      kSoftware,    kAlways},
  {"backend.hung",               kOther,   kThisBackendOnly,   kUntilChanged, kSoftware,    kAlways},
  {"backend.log",                kOther,   kByStatus,          kUntilChanged, kNotNeeded,   kAlways},
  {"backend.none_usable",        kOther,   kThisBackendOnly,   kUntilChanged, kSoftware,    kAlways},
  {"backend.not_chosen",         kOther,   kByStatus,          kUntilChanged, kNotNeeded,   kNot},
  {"backend.standby",            kOther,   kByStatus,          kUntilChanged, kNotNeeded,   kNot},
  {"cpu.unsupported",            kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"device.busy",                kMachine, kProbeAgain,        kBriefly,      kWaiting,     kAlways},
  {"device.emulated",            kMachine, kByStatus,          kUntilChanged, kNone,        kNot},
  {"device.hidden",              kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"device.lost",                kMachine, kByStatus,          kBriefly,      kSoftware,    kAlways},
  {"device.no_instance",         kMachine, kByStatus,          kBriefly,      kSoftware,    kAlways},
  {"device.no_permission",       kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"device.none",                kMachine, kByStatus,          kUntilChanged, kSoftware,    kNot},
  {"device.out_of_memory",       kMachine, kProbeAgain,        kBriefly,      kWaiting,     kAlways},
  {"device.too_new",             kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"device.too_old",             kMachine, kByStatus,          kUntilChanged, kNewHardware, kAlways},
  {"device.too_slow",            kMachine, kByStatus,          kUntilChanged, kNotNeeded,   kNot},
  {"device.unknown",             kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"device.unreachable",         kMachine, kByStatus,          kUntilChanged, kNotNeeded,   kNot},
  {"driver.failed",              kMachine, kByStatus,          kBriefly,      kSoftware,    kAlways},
  {"driver.jit_disabled",        kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"driver.mismatch",            kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"driver.missing",             kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"driver.not_loaded",          kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"driver.not_ready",           kMachine, kProbeAgain,        kBriefly,      kSoftware,    kAlways},
  {"driver.stub",                kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"driver.too_old",             kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"file.invalid",               kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"file.unreadable",            kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"file.unwritable",            kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"input.device",               kInputs,  kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"input.index",                kInputs,  kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"input.layout",               kInputs,  kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"input.missing",              kInputs,  kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"input.shape",                kInputs,  kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"input.type",                 kInputs,  kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"internal.error",             kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"library.incomplete",         kMachine, kInWorker,          kUntilChanged, kSoftware,    kAlways},
  {"library.missing",            kMachine, kInWorker,          kUntilChanged, kSoftware,    kAlways},
  {"library.mixed",              kMachine, kInWorker,          kUntilChanged, kSoftware,    kAlways},
  {"library.unloadable",         kMachine, kInWorker,          kUntilChanged, kSoftware,    kAlways},
  {"library.wrong_version",      kMachine, kInWorker,          kUntilChanged, kSoftware,    kAlways},
  {"limit.exceeded",             kInputs,  kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"memory.exhausted",           kOther,   kByStatus,          kBriefly,      kSoftware,    kAlways},
  {"memory.over_budget",         kOther,   kNotForTheseShapes, kUntilChanged, kSoftware,    kAlways},
  {"model.changed",              kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"model.invalid",              kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"model.unsupported",          kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"op.failed",                  kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"op.unsupported",             kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"option.invalid",             kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"placement.copies_cost_more", kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"placement.not_worth_a_copy", kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"plugin.abi_mismatch",        kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"plugin.invalid",             kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"plugin.missing",             kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"plugin.not_built",           kOther,   kByStatus,          kUntilChanged, kSoftware,    kIfOnReference},
  {"probe.crashed",              kOther,   kByStatus,          kWithBackoff,  kSoftware,    kAlways},
  {"probe.timed_out",            kOther,   kByStatus,          kWithBackoff,  kSoftware,    kAlways},
  {"probe.unavailable",          kOther,   kByStatus,          kNotAtAll,     kSoftware,    kAlways},
  {"process.address_space",      kOther,   kInWorker,          kBriefly,      kSoftware,    kAlways},
  {"process.at_limit",           kOther,   kProbeAgain,        kNotAtAll,     kWaiting,     kAlways},
  {"process.forked",             kOther,   kInWorker,          kUntilChanged, kSoftware,    kAlways},
  {"run.cancelled",              kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"run.timed_out",              kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"selftest.failed",            kOther,   kByStatus,          kBriefly,      kSoftware,    kAlways},
  {"selftest.nothing_claimed",   kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"selftest.wrong_result",      kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"tier.unavailable",           kOther,   kByStatus,          kUntilChanged, kNotNeeded,   kNot},
  {"train.diverged",             kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"train.no_gradient",          kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"train.no_weights",           kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"train.other_checkpoint",     kOther,   kByStatus,          kUntilChanged, kSoftware,    kAlways},
};

// For the codes that plugins make up.
constexpr ReasonPolicy kAreas[] = {
  {"backend.",                   kOther,   kThisBackendOnly,   kUntilChanged, kSoftware,    kAlways},
  {"device.",                    kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"driver.",                    kMachine, kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"input.",                     kInputs,  kByStatus,          kUntilChanged, kSoftware,    kAlways},
  {"library.",                   kMachine, kInWorker,          kUntilChanged, kSoftware,    kAlways},
  {"process.",                   kOther,   kInWorker,          kUntilChanged, kSoftware,    kAlways},
};
// clang-format on

constexpr ReasonPolicy kDefaultPolicy;

}  // namespace

std::span<const ReasonPolicy> reason_policies() { return kCodes; }

const ReasonPolicy& policy_for(std::string_view code) {
  for (const ReasonPolicy& row : kCodes) {
    if (code == row.code) return row;
  }
  for (const ReasonPolicy& area : kAreas) {
    if (code.starts_with(area.code)) return area;
  }
  return kDefaultPolicy;
}

}  // namespace stepdown::core
