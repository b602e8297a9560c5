// Writing files. What is for the cache never throws for a folder that is missing, full or
// read-only.
#pragma once

#include "core/os/process.hpp"

namespace stepdown::core::os {

// Empty if the user has none.
Path user_cache_folder();

// Nothing unless this user owns the file, and nobody else can write to it.
std::optional<std::string> read_private(const Path& path);

// Readers see the old contents or the new. Makes the folders on the way.
void replace_private(const Path& path, std::string_view contents);

// After a crash or a power cut, the file is the old one or the new. It is written as
// PATH.NUMBER.partial first, and such files of writers that died are removed. Throws
// std::system_error.
void replace_durably(const Path& target, std::string_view contents);
std::vector<Path> partials_of(const Path& path);

// Changes whenever the file, the list of the folder, or our access to either does.
std::string fingerprint(const Path& path);

// A lock on an existing file, between threads and processes, that is given up at the deadline.
class FileLock {
 public:
  FileLock(const Path& path, Clock::time_point deadline);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  Native handle_;
};

}  // namespace stepdown::core::os
