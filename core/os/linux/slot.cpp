// A slot is a socket with an abstract name, which needs no folder and leaves no file.

#include "core/os/slot.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <map>
#include <mutex>

#include "core/os/file.hpp"
#include "core/os/linux/descriptor.hpp"

namespace stepdown::core::os {
namespace {

struct Slot {
  int number;
  Descriptor socket;
};

// Never destroyed: threads may outlive main.
std::map<std::string, std::weak_ptr<Slot>>& held() {
  static auto& slots = *new std::map<std::string, std::weak_ptr<Slot>>();
  return slots;
}

// Or a child would keep its parent's slot taken after the parent's death.
void let_go_in_child() {
  for (const auto& [group, weak] : std::exchange(held(), {})) {
    if (const auto slot = weak.lock()) slot->socket = Descriptor();
  }
}

}  // namespace

std::shared_ptr<const int> claim_slot(const std::string& group, int count) {
  [[maybe_unused]] static const int once = ::pthread_atfork(nullptr, nullptr, let_go_in_child);
  static auto& mutex = *new std::mutex();
  const std::lock_guard lock(mutex);
  if (const auto slot = held()[group].lock()) return {slot, &slot->number};

  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const std::error_code error(socket ? 0 : errno, std::generic_category());
  if (is_shortage(error)) throw std::system_error(error);
  for (int number = 0; socket && number < count; ++number) {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    const std::string name = fmt::format("stepdown {} {} {}", ::geteuid(), number, group);
    const std::size_t length = 1 + name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
    if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address),
               static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length)) == 0) {
      const auto slot = std::make_shared<Slot>(Slot{number, std::move(socket)});
      held()[group] = slot;
      return {slot, &slot->number};
    }
  }
  return nullptr;
}

}  // namespace stepdown::core::os
