#include "core/os/storage.hpp"

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstdlib>
#include <thread>

#include "common/folder.hpp"
#include "core/os/environment.hpp"
#include "core/os/linux/descriptor.hpp"

namespace stepdown::core::os {

namespace {

// A writer holds a lock on its partial file. So one that can be locked is of a writer that died.
void remove_abandoned_partials(const Path& path) {
  for (const Path& partial : partials_of(path)) {
    const Descriptor file(::open(partial.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (file && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0) ::unlink(partial.c_str());
  }
}

// Another writer may remove it between its creation and its lock, and then it is made again.
Descriptor create_locked(const Path& path) {
  while (true) {
    Descriptor file(
        ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666));
    if (!file) return file;
    ::flock(file.get(), LOCK_EX);
    struct stat status {};
    if (::fstat(file.get(), &status) != 0 || status.st_nlink > 0) return file;
  }
}

}  // namespace

Path user_cache_folder() {
  if (Path named = variable("XDG_CACHE_HOME").value_or(""); named.is_absolute()) return named;
  const Path home = variable("HOME").value_or("");
  return home.is_absolute() ? home / ".cache" : Path();
}

std::optional<std::string> read_private(const Path& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return std::nullopt;
  }
  return read_text(path);
}

void replace_private(const Path& path, std::string_view contents) {
  // Writing past this limit raises a signal that ends the host.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && contents.size() > limit.rlim_cur)
    return;
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::string temporary = path.string() + ".XXXXXX";
  const Descriptor file(::mkostemp(temporary.data(), O_CLOEXEC));
  if (!file) return;
  if (::write(file.get(), contents.data(), contents.size()) != std::ssize(contents) ||
      ::rename(temporary.c_str(), path.c_str()) != 0) {
    ::unlink(temporary.c_str());
  }
}

void replace_durably(const Path& target, std::string_view contents) {
  const auto check = [](bool worked, int problem) {
    if (!worked) throw std::system_error(problem, std::generic_category());
  };
  rlimit limit{};
  check(::getrlimit(RLIMIT_FSIZE, &limit) != 0 || contents.size() <= limit.rlim_cur, EFBIG);
  const Path path = weakly_canonical(absolute(target));
  check(!exists(path) || is_regular_file(path), is_directory(path) ? EISDIR : ESPIPE);
  create_directories(path.parent_path());
  const Path partial = fmt::format("{}.{}.partial", path.string(), ::gettid());
  remove_abandoned_partials(path);
  const Descriptor file = create_locked(partial);
  bool worked = static_cast<bool>(file);
  while (worked && !contents.empty()) {
    const ssize_t written = ::write(file.get(), contents.data(), contents.size());
    worked = written >= 0 || errno == EINTR;
    contents.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(written, 0)));
  }
  if (worked && ::fsync(file.get()) == 0 && ::rename(partial.c_str(), path.c_str()) == 0) return;
  const int problem = errno;
  ::unlink(partial.c_str());
  check(false, problem);
}

std::string fingerprint(const Path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return fmt::format("error {}", errno);
  // The kernel's own files and folders have no meaningful size or times.
  if (path.string().starts_with("/proc/") || path.string().starts_with("/sys/")) {
    if (!S_ISDIR(status.st_mode)) return "holds " + read_text(path).value_or("?");
    std::string names;
    std::error_code ignored;
    for (const Path& entry : paths::list_folder(path, ignored))
      names += entry.filename().string() + ' ';
    return "lists " + names;
  }
  // A container gets new device nodes each time it starts.
  if (S_ISCHR(status.st_mode)) {
    return fmt::format("device {} {}", status.st_rdev, ::access(path.c_str(), R_OK | W_OK));
  }
  return fmt::format("{} {} {}.{} {}", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec, ::access(path.c_str(), R_OK));
}

FileLock::FileLock(const Path& path, Clock::time_point deadline)
    : handle_(Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)).release()) {
  while (::flock(handle_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

// Closing isn't enough: a child that the host forked meanwhile has the file open too.
FileLock::~FileLock() {
  const Descriptor file(handle_);
  ::flock(file.get(), LOCK_UN);
}

}  // namespace stepdown::core::os
