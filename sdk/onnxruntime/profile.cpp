#include "sdk/onnxruntime/profile.hpp"

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <system_error>
#include <utility>

#include "sdk/onnxruntime/status.hpp"

namespace stepdown::ort {
namespace {

// With the milliseconds, since an app may open several sessions with one prefix.
std::string profile_path(const std::string& prefix, std::chrono::nanoseconds since_epoch) {
  const std::time_t seconds = since_epoch / std::chrono::seconds(1);
  const auto milliseconds = since_epoch / std::chrono::milliseconds(1) % 1000;
  std::tm local{};
  localtime_r(&seconds, &local);
  std::array<char, 32> date{};
  std::strftime(date.data(), date.size(), "%Y-%m-%d_%H-%M-%S", &local);
  return prefix + "_" + date.data() + "_" + std::to_string(1000 + milliseconds).substr(1) + ".json";
}

// ONNX Runtime's files hold the bare list of events, which is the only list in a trace.
std::string events_in(const std::string& trace) {
  const std::size_t first = trace.find('[');
  return trace.substr(first, trace.rfind(']') + 1 - first);
}

void write_profile(const std::string& path, const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), "we");
  const bool is_written = file != nullptr && std::fputs(text.c_str(), file) != EOF;
  const bool is_closed = file != nullptr && std::fclose(file) == 0;
  if (is_written && is_closed) return;
  const std::string why = std::generic_category().message(errno);
  throw Failure(ORT_FAIL, "The profile " + in_quotes(path) + " can't be written: " + why + ".");
}

}  // namespace

Profile::Profile(const Session& session, const std::string& prefix) : session_(session) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  start_nanoseconds_ = now.count();
  path_ = profile_path(prefix, now);
  absolute_path_ = std::filesystem::absolute(path_);
  write_profile(absolute_path_, "");
  session_.start_trace();
}

Profile::~Profile() {
  if (getpid() != process_) return;
  try {
    finish();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "stepdown: %s\n", error.what());
  }
}

std::string Profile::finish() {
  const std::lock_guard lock(mutex_);
  std::string path = std::exchange(path_, {});
  if (!path.empty()) write_profile(absolute_path_, events_in(session_.stop_trace()));
  return path;
}

}  // namespace stepdown::ort
