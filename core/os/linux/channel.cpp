#include "core/os/channel.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <system_error>

#include "core/os/linux/descriptor.hpp"

namespace stepdown::core::os {
namespace {

using Ends = std::array<int, 2>;  // The socket and the memory.

// One byte, with descriptors attached.
struct Parcel {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Ends))> control{};
  msghdr message{nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

void check(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

}  // namespace

std::unique_ptr<Channel> Channel::offer(Native door, Native /*process*/) {
  Ends sockets{};
  check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) == 0);
  Descriptor ours(sockets[0]);
  const Descriptor theirs(sockets[1]);
  Descriptor memory(::memfd_create("stepdown", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // If the other end could shrink it, touching it would kill this process.
  check(ours && theirs && memory &&
        ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0);
  const Ends passed{theirs.get(), memory.get()};
  std::unique_ptr<Channel> channel(new Channel(ours.release(), memory.release()));
  channel->block(0);

  Parcel parcel;
  cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  *header = {
      .cmsg_len = CMSG_LEN(sizeof passed), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), passed.data(), sizeof passed);
  check(::sendmsg(door, &parcel.message, MSG_NOSIGNAL | MSG_DONTWAIT) == 1);
  return channel;
}

std::unique_ptr<Channel> Channel::accept(Native door) {
  Parcel parcel;
  if (TEMP_FAILURE_RETRY(::recvmsg(door, &parcel.message, MSG_CMSG_CLOEXEC)) != 1) return nullptr;
  const cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  if (header == nullptr || header->cmsg_len != CMSG_LEN(sizeof(Ends))) return nullptr;
  Ends passed{};
  std::memcpy(passed.data(), CMSG_DATA(header), sizeof passed);
  std::unique_ptr<Channel> channel(new Channel(passed[0], passed[1]));
  channel->block(0);
  return channel;
}

Channel::~Channel() {
  if (mapping_ != nullptr) ::munmap(mapping_, mapped_);
  ::close(socket_);
  ::close(memory_);
}

bool Channel::transfer(char* bytes, std::size_t count, bool sending,
                       const Patience& keep_waiting) const {
  while (count > 0) {
    const ssize_t moved = sending ? ::send(socket_, bytes, count, MSG_DONTWAIT | MSG_NOSIGNAL)
                                  : ::recv(socket_, bytes, count, MSG_DONTWAIT);
    if (moved > 0) {
      bytes += moved;
      count -= static_cast<std::size_t>(moved);
      continue;
    }
    if (moved == 0 || (errno != EAGAIN && errno != EINTR)) return false;
    pollfd wanted{socket_, static_cast<short>(sending ? POLLOUT : POLLIN), 0};
    if (::poll(&wanted, 1, keep_waiting ? 20 : -1) <= 0 && keep_waiting && !keep_waiting())
      return false;
  }
  return true;
}

std::byte* Channel::block(std::uint64_t bytes) {
  if (bytes > INT64_MAX / 2) throw std::bad_alloc();
  const std::size_t wanted = kSignalBytes + bytes;
  if (wanted <= mapped_) return mapping_ + kSignalBytes;
  // Growing a file past this limit raises a signal that ends the process.
  rlimit limit{};
  struct stat status {};
  if (::getrlimit(RLIMIT_FSIZE, &limit) != 0 || wanted > limit.rlim_cur ||
      ::fstat(memory_, &status) != 0 ||
      (std::cmp_less(status.st_size, wanted) &&
       ::ftruncate(memory_, static_cast<off_t>(wanted)) != 0)) {
    throw std::bad_alloc();
  }
  void* mapping = ::mmap(nullptr, wanted, PROT_READ | PROT_WRITE, MAP_SHARED, memory_, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  if (mapping_ != nullptr) ::munmap(mapping_, mapped_);
  mapping_ = static_cast<std::byte*>(mapping);
  mapped_ = wanted;
  return mapping_ + kSignalBytes;
}

void Channel::trim() const {
  ::madvise(mapping_ + kSignalBytes, mapped_ - kSignalBytes, MADV_REMOVE);
}

}  // namespace stepdown::core::os
