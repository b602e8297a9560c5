// A line between two processes, for one thread at each end: messages, and a block of memory that
// both see. The block has no name and lies in no file system, so /dev/shm doesn't limit it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/os/file.hpp"

namespace stepdown::core::os {

class Channel {
 public:
  // What either end may change at any time.
  struct Signals {
    std::atomic<std::int32_t> stop;
    std::atomic<std::uint64_t> progress;
  };

  // Makes a channel, and passes its other end through `door`, which leads to `process` and its
  // jobs. Throws std::system_error.
  static std::unique_ptr<Channel> offer(Native door, Native process);
  // Blocks. Null once the door is closed.
  static std::unique_ptr<Channel> accept(Native door);

  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  // While these two wait, they ask `keep_waiting` every few milliseconds, if there is one. They
  // fail if it says no, or if the other end has gone.
  using Patience = std::function<bool()>;
  [[nodiscard]] bool send(const std::string& message, const Patience& keep_waiting = {}) const;
  [[nodiscard]] std::optional<std::string> receive(std::size_t longest,
                                                   const Patience& keep_waiting = {}) const;

  // The block, grown to this size. That may move it, and the signals. Throws std::bad_alloc.
  std::byte* block(std::uint64_t bytes);
  [[nodiscard]] Signals& signals() const { return *reinterpret_cast<Signals*>(mapping_); }
  // Gives the block's pages back to the system.
  void trim() const;

 private:
  static constexpr std::size_t kSignalBytes = 65536;  // A whole page on every system.

  Channel(Native socket, Native memory) : socket_(socket), memory_(memory) {}
  bool transfer(char* bytes, std::size_t count, bool sending, const Patience& keep_waiting) const;

  Native socket_;
  Native memory_;
  std::byte* mapping_ = nullptr;
  std::size_t mapped_ = 0;
};

}  // namespace stepdown::core::os
