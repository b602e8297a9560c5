// Profiling writes Stepdown's trace, to a file that is named as ONNX Runtime would name its own.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>

#include <stepdown/stepdown.hpp>

namespace stepdown::ort {

// Many threads may use one at once. The session must outlive it.
class Profile {
 public:
  // Starts the trace. Throws if the file can't be made.
  Profile(const Session& session, const std::string& prefix);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  // Finishes, if nobody has, except in a forked child: the file is the parent's.
  ~Profile();

  // Writes the file and returns its path; or nothing, if it has done so before.
  std::string finish();

  // Since the Unix epoch.
  [[nodiscard]] std::uint64_t start_nanoseconds() const { return start_nanoseconds_; }

 private:
  const Session& session_;
  std::uint64_t start_nanoseconds_ = 0;
  pid_t process_ = getpid();
  std::filesystem::path absolute_path_;  // The app may change its current folder.
  std::mutex mutex_;
  std::string path_;  // As the app's prefix has it. Empty once it is written.
};

}  // namespace stepdown::ort
