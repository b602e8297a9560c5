#include "core/session/event_log.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/reason_codes.hpp"
#include "core/base/text.hpp"
#include "core/os/environment.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

// The link that got the work of the one at `position`; "none" if there is none.
std::string successor(const std::deque<Link>& links, const Notice& notice, const Plan* plan) {
  std::string next = "none";
  for (std::size_t i = notice.position; i < links.size(); ++i) {
    if (!links[i].info || (i == notice.position && links[i].id == notice.id)) continue;
    if (plan == nullptr || plan->uses(links[i].id)) return links[i].id;
    if (next == "none") next = links[i].id;
  }
  return next;
}

// Nobody needs telling that a machine has no GPU, or that a build without CUDA has no GPU plugin.
// And if nothing is left, the call's error tells.
bool is_expected(const Reason& reason, const std::string& to) {
  const Warn warn = policy_for(reason.code).warn;
  if (to == "none" || warn == Warn::kNot) return true;
  return warn == Warn::kIfOnReference && !to.starts_with(reference::kName);
}

}  // namespace

void EventLog::note(Chain& chain, const Plan* plan) {
  const std::deque<Link>& links = chain.reached();
  std::vector<Notice> notices = chain.take_notices();
  for (std::size_t position = 0; plan != nullptr && position < links.size(); ++position) {
    for (const auto& [id, reason] : plan->fallback_reasons) {
      if (id == links[position].id) notices.push_back({Notice::kUnusable, position, id, reason});
    }
  }
  std::stable_sort(notices.begin(), notices.end(),
                   [](const Notice& a, const Notice& b) { return a.position < b.position; });

  const std::lock_guard lock(mutex_);
  state_.chain.clear();
  for (const Link& link : links) state_.chain.push_back({link.id, link.reason});
  for (const Notice& notice : notices) {
    record(notice, notice.kind == Notice::kUnusable ? successor(links, notice, plan) : notice.id);
  }
}

void EventLog::record(const Notice& notice, const std::string& to) {
  const Reason& reason = notice.reason;
  if (notice.kind != Notice::kWarning)
    state_.events.push_back({os::timestamp(), notice.id, to, reason});
  if (state_.events.size() > kMaxEvents) state_.events.pop_front();

  // Once per backend and cause, since new shapes may meet the same one for ever. Two backends that
  // fail for the very same reason take one line.
  if (is_expected(reason, to) || !told_.insert(notice.id + reason.code).second) return;
  if (std::any_of(waiting_.begin(), waiting_.end(),
                  [&](const auto& each) { return each.second == reason; }))
    return;
  std::string what = "using " + to;
  if (notice.kind == Notice::kUnusable) what += " instead of " + notice.id;
  if (notice.kind == Notice::kMovedToWorker) what += " in a worker process";
  waiting_.emplace_back(printable(fmt::format("stepdown: {}. {}", what, reason.line())), reason);
}

void EventLog::tell() {
  std::unique_lock lock(mutex_);
  const auto lines = std::exchange(waiting_, {});
  lock.unlock();
  if (lines.empty()) return;
  const os::OutOfCall out;
  for (const auto& [line, reason] : lines) sink_ ? sink_(line, reason) : os::print_line(line);
}

Snapshot EventLog::snapshot() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

}  // namespace stepdown::core
