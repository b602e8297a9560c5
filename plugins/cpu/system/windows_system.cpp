#include <intrin.h>

#include <array>
#include <thread>

#include <stepdown/plugin/memory.hpp>

#include "common/windows/dll.hpp"
#include "plugins/cpu/system/system.hpp"

namespace stepdown::onednn {
namespace {

std::array<int, 4> cpu_facts(unsigned leaf) {
  std::array<int, 4> registers{};
  __cpuidex(registers.data(), static_cast<int>(leaf), 0);
  return registers;
}

}  // namespace

std::string cpu_name() {
  std::string name;
  for (unsigned leaf = 0x8000'0002; leaf <= 0x8000'0004; ++leaf)
    name.append(reinterpret_cast<const char*>(cpu_facts(leaf).data()), 16);
  name.erase(name.find_last_not_of(std::string_view(" \0", 2)) + 1);
  return name.empty() ? "CPU" : name.substr(name.find_first_not_of(' '));
}

// Large pages need a privilege that few users have.
std::shared_ptr<std::byte> allocate_large(std::uint64_t bytes) {
  return plugin::allocate_host(bytes);
}

std::string file_containing(const void* address) {
  return win32::utf8(win32::file_of(win32::module_containing(address)).native());
}

bool has_fma_and_bmi2() {
  return cpu_facts(0)[0] >= 7 && (cpu_facts(1)[2] & 1 << 12) != 0 &&
         (cpu_facts(7)[1] & 1 << 8) != 0;
}

void start_thread(std::function<void()> work) { std::thread(std::move(work)).detach(); }

void in_forked_children(void (* /*act*/)()) {}

}  // namespace stepdown::onednn
