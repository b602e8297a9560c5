#include "core/os/channel.hpp"

#include <algorithm>

#include "core/os/machine.hpp"
#include "core/os/windows/spawn.hpp"

namespace stepdown::core::os {
namespace {

using win32::check;
using win32::Handle;

// Handles in the process at the other end of the door, from which its job takes them.
struct Parcel {
  DWORD holder;
  HANDLE pipe;
  HANDLE memory;
};

HANDLE pass(HANDLE from, HANDLE handle, HANDLE to, DWORD options) {
  HANDLE copy = nullptr;
  check(::DuplicateHandle(from, handle, to, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS | options) != 0);
  return copy;
}

}  // namespace

std::unique_ptr<Channel> Channel::offer(Native door, Native process) {
  Pipe pipe(false);
  // A section can't grow, so it reserves all that it could need, and commits pages as it goes.
  const std::uint64_t most = kSignalBytes + usable_memory();
  Handle memory(::CreateFileMappingW(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE | SEC_RESERVE,
                                     static_cast<DWORD>(most >> 32), static_cast<DWORD>(most),
                                     nullptr));
  check(static_cast<bool>(memory));
  std::unique_ptr<Channel> channel(new Channel(pipe.ours.release(), memory.release()));
  channel->block(0);

  HANDLE holder = ::LongToHandle(process);
  const auto lives = [&] { return ::WaitForSingleObject(holder, 0) == WAIT_TIMEOUT; };
  try {
    Parcel parcel{::GetProcessId(holder), pass(::GetCurrentProcess(), pipe.theirs.get(), holder, 0),
                  pass(::GetCurrentProcess(), ::LongToHandle(channel->memory_), holder, 0)};
    if (move_all(::LongToHandle(door), {reinterpret_cast<char*>(&parcel), sizeof parcel}, true,
                 lives))
      return channel;
  } catch (const std::system_error& error) {
    if (error.code().value() != ERROR_ACCESS_DENIED && lives()) throw;  // Denied while it exits.
  }
  throw std::system_error(std::make_error_code(std::errc::broken_pipe));
}

std::unique_ptr<Channel> Channel::accept(Native door) {
  Parcel parcel{};
  DWORD got = 0;
  if (::ReadFile(::LongToHandle(door), &parcel, sizeof parcel, &got, nullptr) == 0 ||
      got != sizeof parcel)
    return nullptr;
  const Handle holder(::OpenProcess(PROCESS_DUP_HANDLE, FALSE, parcel.holder));
  const auto take = [&](HANDLE theirs) {
    return ::HandleToLong(
        pass(holder.get(), theirs, ::GetCurrentProcess(), DUPLICATE_CLOSE_SOURCE));
  };
  std::unique_ptr<Channel> channel(new Channel(take(parcel.pipe), take(parcel.memory)));
  channel->block(0);
  return channel;
}

Channel::~Channel() {
  if (mapping_ != nullptr) ::UnmapViewOfFile(mapping_);
  ::CloseHandle(::LongToHandle(socket_));
  ::CloseHandle(::LongToHandle(memory_));
}

bool Channel::transfer(char* bytes, std::size_t count, bool sending,
                       const Patience& keep_waiting) const {
  return move_all(::LongToHandle(socket_), {bytes, count}, sending, keep_waiting);
}

std::byte* Channel::block(std::uint64_t bytes) {
  if (bytes > INT64_MAX / 2) throw std::bad_alloc();
  if (mapping_ == nullptr)
    mapping_ =
        static_cast<std::byte*>(::MapViewOfFile(::LongToHandle(memory_), FILE_MAP_WRITE, 0, 0, 0));
  const std::size_t wanted = kSignalBytes + bytes;
  if (mapping_ == nullptr || (wanted > mapped_ && ::VirtualAlloc(mapping_, wanted, MEM_COMMIT,
                                                                 PAGE_READWRITE) == nullptr)) {
    throw std::bad_alloc();
  }
  mapped_ = std::max(mapped_, wanted);
  return mapping_ + kSignalBytes;
}

void Channel::trim() const {
  if (mapped_ > kSignalBytes)
    ::VirtualAlloc(mapping_ + kSignalBytes, mapped_ - kSignalBytes, MEM_RESET, PAGE_READWRITE);
}

}  // namespace stepdown::core::os
