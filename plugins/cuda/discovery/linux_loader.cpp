// system.hpp on Linux: libraries and processes.

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>

#include "common/linux/loaded_files.hpp"
#include "plugins/cuda/discovery/system.hpp"

namespace stepdown::cuda::system {
namespace {

extern "C" const ElfW(Ehdr) __ehdr_start;  // Our own, from the linker.

// Ends a whole result, since a host that ignores SIGCHLD gets no exit status.
constexpr char kEnd = '\0';

std::string read_all(int descriptor) {
  std::string text;
  std::array<char, 4096> chunk{};
  while (text.empty() || text.back() != kEnd) {
    const ssize_t got = ::read(descriptor, chunk.data(), chunk.size());
    if (got == 0 || (got < 0 && errno != EINTR)) break;
    if (got > 0) text.append(chunk.data(), static_cast<std::size_t>(got));
  }
  return text;
}

}  // namespace

const bool kIsWindows = false;
const char* const kDriverName = "libcuda.so.1";
const char* const kManagementName = "libnvidia-ml.so.1";

std::string library_name(const std::string& part, int major) {
  return fmt::format("lib{}.so.{}", part, major);
}

std::vector<std::string> library_names(const std::string& part, int major) {
  return {library_name(part, major)};
}

std::string name_of(const Path& file) {
  const std::string name = file.filename();
  if (name.starts_with("libcuda.so")) return kDriverName;
  const std::size_t at = name.find(".so.");
  return at == std::string::npos ? name : name.substr(0, name.find('.', at + 4));
}

bool same_name(const std::string& a, const std::string& b) { return a == b; }

std::string version_of(const Path& file) {
  const std::string name = file.filename();
  const std::size_t at = name.find(".so.");
  const std::string version = at == std::string::npos ? "" : name.substr(at + 4);
  return version.find('.') == std::string::npos ? "" : version;
}

void* load(const Path& library) {
  if (state_of(library) == FileState::kCutShort) {
    throw LoadError(library.string() + " is cut short", "");
  }
  if (void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE))
    return handle;
  // "FILE: what went wrong", where a file that wasn't found has no folder.
  const std::string words = ::dlerror();
  const std::string file = words.substr(0, words.find(": "));
  throw LoadError(words, file.find('/') == std::string::npos ? file : "");
}

void* symbol(void* library, const char* name) { return ::dlsym(library, name); }

std::vector<std::string> loaded_libraries() { return paths::loaded_files(); }

FileState state_of(const Path& library) {
  std::ifstream file(library, std::ios::binary);
  ElfW(Ehdr) header{};
  if (!file) return FileState::kWhole;  // The loader will say why it can't be read.
  if (!file.read(reinterpret_cast<char*>(&header), sizeof header)) return FileState::kCutShort;
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return FileState::kWhole;
  if (header.e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
      header.e_machine != __ehdr_start.e_machine) {
    return FileState::kForeign;
  }
  // The table of sections lies after the code and the data.
  const std::uint64_t end = header.e_shoff + std::uint64_t{header.e_shnum} * header.e_shentsize;
  const auto size = static_cast<std::uint64_t>(file.seekg(0, std::ios::end).tellg());
  return size < end ? FileState::kCutShort : FileState::kWhole;
}

Apart run_apart(const std::function<std::string()>& work) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return {work(), ""};
  const pid_t child = ::fork();
  if (child == 0) {
    [&]() noexcept {
      const std::string result = work() + kEnd;
      ::_exit(::write(ends[1], result.data(), result.size()) == std::ssize(result) ? 0 : 1);
    }();
  }
  ::close(ends[1]);
  const std::string text = child > 0 ? read_all(ends[0]) : "";
  ::close(ends[0]);
  if (child < 0) return {work(), ""};
  int status = 0;
  ::waitpid(child, &status, 0);
  if (text.ends_with(kEnd)) return {text.substr(0, text.size() - 1), ""};
  return {std::nullopt, WIFSIGNALED(status) ? ::strsignal(WTERMSIG(status))
                                            : fmt::format("exit status {}", WEXITSTATUS(status))};
}

}  // namespace stepdown::cuda::system
