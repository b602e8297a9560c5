#include "core/os/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "core/os/linux/descriptor.hpp"

namespace stepdown::core::os {
namespace {

// Without O_NONBLOCK, opening a named pipe waits for a writer.
int open_for_reading(const Path& path) {
  return Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)).release();
}

}  // namespace

File::File(const Path& path) : path_(path), handle_(open_for_reading(path)) {
  if (handle_ < 0) throw std::system_error(errno, std::generic_category());
  struct stat status {};
  int problem = 0;
  if (::fstat(handle_, &status) != 0) {
    problem = errno;
  } else if (!S_ISREG(status.st_mode)) {
    problem = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
  }
  if (problem != 0) {
    ::close(handle_);
    throw std::system_error(problem, std::generic_category());
  }
  size_ = static_cast<std::uint64_t>(status.st_size);
}

File::~File() { ::close(handle_); }

bool File::read(std::uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t got = ::pread(handle_, into.data(), into.size(), static_cast<off_t>(offset));
    if (got == 0) return false;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw std::system_error(errno, std::generic_category());
    offset += static_cast<std::uint64_t>(got);
    into = into.subspan(static_cast<std::size_t>(got));
  }
  return true;
}

std::optional<std::string> read_text(const Path& path) {
  constexpr std::size_t kLimit = 1 << 20;
  const Descriptor file(open_for_reading(path));
  if (!file) {
    const std::error_code error(errno, std::generic_category());
    if (is_shortage(error)) throw std::system_error(error);
    return std::nullopt;
  }
  std::string text;
  std::array<char, 4096> chunk{};
  ssize_t got = 0;
  do {
    got = ::read(file.get(), chunk.data(), chunk.size());
    if (got > 0) text.append(chunk.data(), static_cast<std::size_t>(got));
  } while ((got > 0 || (got < 0 && errno == EINTR)) && text.size() <= kLimit);
  if (got != 0) return std::nullopt;
  return text;
}

}  // namespace stepdown::core::os
