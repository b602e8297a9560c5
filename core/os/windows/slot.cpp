// A slot is a named event, which lasts as long as a handle to it.

#include "core/os/slot.hpp"

#include <fmt/format.h>

#include <map>
#include <mutex>

#include "common/windows/win32.hpp"
#include "core/os/environment.hpp"

namespace stepdown::core::os {

std::shared_ptr<const int> claim_slot(const std::string& group, int count) {
  struct Slot {
    int number;
    win32::Handle event;
  };
  // Never destroyed: threads may outlive main.
  static auto& held = *new std::map<std::string, std::weak_ptr<Slot>>();
  static auto& mutex = *new std::mutex();
  const std::lock_guard lock(mutex);
  if (const auto slot = held[group].lock()) return {slot, &slot->number};

  for (int number = 0; number < count; ++number) {
    const std::string name =
        fmt::format("Global\\stepdown {} {} {:x}", variable("USERNAME").value_or(""), number,
                    std::hash<std::string>()(group));
    win32::Handle event(::CreateEventW(nullptr, TRUE, FALSE, win32::wide(name).c_str()));
    if (!event || ::GetLastError() == ERROR_ALREADY_EXISTS) continue;
    const auto slot = std::make_shared<Slot>(Slot{number, std::move(event)});
    held[group] = slot;
    return {slot, &slot->number};
  }
  return nullptr;
}

}  // namespace stepdown::core::os
