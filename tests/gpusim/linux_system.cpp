#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "tests/gpusim/system.hpp"

namespace gpusim {

std::filesystem::path own_file() {
  Dl_info info{};
  ::dladdr(reinterpret_cast<void*>(own_file), &info);
  return info.dli_fname;
}

long process_id() { return ::getpid(); }

bool has_asan() { return ::dlsym(RTLD_DEFAULT, "__asan_init") != nullptr; }

bool is_worker() { return program_invocation_short_name == std::string("stepdown-worker"); }

void* loaded_driver() { return ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD); }

void* symbol(void* library, const char* name) {
  return library != nullptr ? ::dlsym(library, name) : nullptr;
}

std::string part_name(const std::string& part, int major) {
  return "libcudnn_" + part + ".so." + std::to_string(major);
}

// By bare name and full version, so the loader's path comes before the library's own folder.
void* open_part(const std::filesystem::path& file, const std::string& part,
                const std::array<int, 3>& version) {
  const std::string name = part_name(part, version[0]);
  void* library =
      ::dlopen((name + "." + std::to_string(version[1]) + "." + std::to_string(version[2])).c_str(),
               RTLD_NOW);
  return library != nullptr ? library : ::dlopen((file.parent_path() / name).c_str(), RTLD_NOW);
}

std::size_t page_size() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

std::byte* reserve_pages(std::size_t bytes) {
  void* pages = ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages != MAP_FAILED ? static_cast<std::byte*>(pages) : nullptr;
}

void protect_pages(std::byte* start, std::size_t bytes, bool accessible) {
  ::mprotect(start, bytes, accessible ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void release_pages(std::byte* start, std::size_t bytes) { ::munmap(start, bytes); }

void crash() {
  std::raise(SIGSEGV);
  std::abort();
}

void hang() {
  std::signal(SIGTERM, SIG_IGN);
  while (true) ::pause();
}

}  // namespace gpusim
