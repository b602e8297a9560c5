#include "plugins/cuda/compiler/recordings.hpp"

#include <algorithm>

namespace stepdown::cuda {
namespace {

// Each calling thread has memory of its own, and a trainer's weights take turns in two places.
constexpr std::size_t kMaxEntries = 16;

// Another thread can spoil a recording, by waiting for the whole GPU. A library that can't be
// recorded spoils each one.
constexpr int kMaxFailures = 3;

}  // namespace

bool Recordings::is_known(const Addresses& addresses) const {
  return std::ranges::count(entries_, addresses, &Entry::addresses) > 0;
}

Recordings::Entry& Recordings::entry_for(const Addresses& addresses) {
  const auto found = std::ranges::find(entries_, addresses, &Entry::addresses);
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return entries_.front();
  }
  if (entries_.size() == kMaxEntries) entries_.pop_back();
  return entries_.emplace_front(Entry{addresses});
}

std::shared_ptr<const Recording> Recordings::get(const Addresses& addresses, Queue& queue,
                                                 const std::function<void()>& enqueue) {
  std::unique_lock lock(mutex_);
  const bool is_repeated = is_known(addresses);
  std::shared_ptr<const Recording> recording = entry_for(addresses).recording;
  if (recording || !is_repeated || failures_ >= kMaxFailures) return recording;

  lock.unlock();
  try {
    recording = Recording::of(gpu_, queue, enqueue);
  } catch (const plugin::Failure& failure) {
    if (is_on_trial_ || failure.status() == STEPDOWN_DEVICE_LOST) throw;
  }
  lock.lock();
  entry_for(addresses).recording = recording;
  if (!recording) ++failures_;
  return recording;
}

}  // namespace stepdown::cuda
