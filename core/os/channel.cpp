#include "core/os/channel.hpp"

namespace stepdown::core::os {

bool Channel::send(const std::string& message, const Patience& keep_waiting) const {
  const std::uint64_t length = message.size();
  std::string whole = std::string(reinterpret_cast<const char*>(&length), sizeof length) + message;
  return transfer(whole.data(), whole.size(), true, keep_waiting);
}

std::optional<std::string> Channel::receive(std::size_t longest,
                                            const Patience& keep_waiting) const {
  std::uint64_t length = 0;
  if (!transfer(reinterpret_cast<char*>(&length), sizeof length, false, keep_waiting) ||
      length > longest) {
    return std::nullopt;
  }
  std::string message(length, '\0');
  if (!transfer(message.data(), message.size(), false, keep_waiting)) return std::nullopt;
  return message;
}

}  // namespace stepdown::core::os
