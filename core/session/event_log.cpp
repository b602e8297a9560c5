#include "core/session/event_log.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/reason_codes.hpp"
#include "core/base/text.hpp"
#include "core/os/environment.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

// The link that got the work of the one that the notice is about: the first from there on that the
// plan uses, or else the first that is usable. "none" if there is none.
std::string successor(const std::deque<Link>& links, const Notice& notice, const Plan* plan) {
  std::optional<std::string> first_usable;
  for (std::size_t position = notice.position; position < links.size(); ++position) {
    const Link& link = links[position];
    // At the same position with another id, the backend has moved to its next device.
    const bool is_the_failed_one = position == notice.position && link.id == notice.id;
    if (!link.is_usable() || is_the_failed_one) continue;
    if (plan == nullptr || plan->uses(link.id)) return link.id;
    if (!first_usable) first_usable = link.id;
  }
  return first_usable.value_or("none");
}

// Nobody needs telling that a machine has no GPU, or that a build without CUDA has no GPU plugin.
// And if nothing is left, the call's error tells.
bool is_expected(const Reason& reason, const std::string& to) {
  const Warn warn = policy_for(reason.code).warn;
  if (to == "none" || warn == Warn::kNot) return true;
  return warn == Warn::kIfOnReference && !to.starts_with(reference::kName);
}

}  // namespace

void EventLog::record(Chain& chain, const Plan* plan) {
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
    const bool stepped_down = notice.kind == Notice::kUnusable;
    record_notice(notice, stepped_down ? successor(links, notice, plan) : notice.id);
  }
}

void EventLog::record_notice(const Notice& notice, const std::string& to) {
  const Reason& reason = notice.reason;
  if (notice.kind != Notice::kWarning)
    state_.events.push_back({os::timestamp(), notice.id, to, reason});
  if (state_.events.size() > kMaxEvents) state_.events.pop_front();

  // Once per backend and cause, since new shapes may meet the same one for ever. Two backends that
  // fail for the very same reason take one line.
  if (is_expected(reason, to)) return;
  const bool is_first_time = told_.insert(notice.id + reason.code).second;
  if (!is_first_time || std::ranges::count(undelivered_, reason, &Message::reason) > 0) return;
  std::string what = "using " + to;
  if (notice.kind == Notice::kUnusable) what += " instead of " + notice.id;
  if (notice.kind == Notice::kMovedToWorker) what += " in a worker process";
  undelivered_.push_back({printable(fmt::format("stepdown: {}. {}", what, reason.line())), reason});
}

void EventLog::deliver_messages() {
  std::unique_lock lock(mutex_);
  const std::vector<Message> messages = std::exchange(undelivered_, {});
  lock.unlock();
  if (messages.empty()) return;
  const os::OutOfCall out;
  for (const Message& message : messages) {
    if (sink_) {
      sink_(message.line, message.reason);
    } else {
      os::print_line(message.line);
    }
  }
}

Snapshot EventLog::snapshot() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

}  // namespace stepdown::core
