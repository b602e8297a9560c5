#include "plugins/onednn/system.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include <stepdown/plugin/memory.hpp>

namespace stepdown::onednn {

std::string cpu_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

std::shared_ptr<std::byte> allocate_large(std::uint64_t bytes) {
  if (bytes < std::uint64_t{2} << 20) return plugin::allocate_host(bytes);
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  ::madvise(start, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [bytes](std::byte* made) { ::munmap(made, bytes); }};
}

std::string file_containing(const void* address) {
  Dl_info info{};
  return ::dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

bool was_loaded_before_us(const void* address) {
  const auto entry_of = [](const void* inside) {
    Dl_info info{};
    void* entry = nullptr;
    ::dladdr1(inside, &info, &entry, RTLD_DL_LINKMAP);
    return static_cast<const link_map*>(entry);
  };
  const link_map* theirs = entry_of(address);
  const link_map* each = entry_of(reinterpret_cast<void*>(cpu_name));
  while (each != nullptr && each != theirs) each = each->l_prev;
  return each != nullptr;
}

// The kernel's flags are the seventh field after the program's name.
bool was_forked() {
  constexpr unsigned long kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string field;
  for (int i = 0; i < 7; ++i) fields >> field;
  return (std::strtoul(field.c_str(), nullptr, 10) & kForkedWithoutExec) != 0;
}

bool is_first_thread() { return ::gettid() == ::getpid(); }

}  // namespace stepdown::onednn
