#include <intrin.h>

#include <array>
#include <thread>

#include <stepdown/plugin/memory.hpp>

#include "common/windows/dll.hpp"
#include "plugins/cpu/system/system.hpp"

namespace stepdown::cpu {
namespace {

std::array<int, 4> cpuid(unsigned leaf, int subleaf = 0) {
  std::array<int, 4> registers{};
  __cpuidex(registers.data(), static_cast<int>(leaf), subleaf);
  return registers;
}

// XCR0: the sets of registers that the operating system saves when it switches threads.
#ifndef _MSC_VER
[[gnu::target("xsave")]]
#endif
std::uint64_t
saved_registers() {
  return _xgetbv(0);
}

}  // namespace

std::string cpu_name() {
  std::string name;
  for (unsigned leaf = 0x8000'0002; leaf <= 0x8000'0004; ++leaf)
    name.append(reinterpret_cast<const char*>(cpuid(leaf).data()), 16);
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

InstructionSet widest_instruction_set() {
  constexpr unsigned kFmaAndOsxsave = 1U << 12 | 1U << 27;                      // Leaf 1, ECX.
  constexpr unsigned kAvx2AndBmi2 = 1U << 5 | 1U << 8;                          // Leaf 7, EBX.
  constexpr unsigned kAvx512Parts = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;  // F, DQ, BW, VL.
  constexpr unsigned kYmmState = 0x06;
  constexpr unsigned kZmmState = 0xE6;
  const auto has_all = [](auto bits, unsigned wanted) {
    return (static_cast<unsigned>(bits) & wanted) == wanted;
  };

  const int last_leaf = cpuid(0)[0];
  if (last_leaf < 7 || !has_all(cpuid(1)[2], kFmaAndOsxsave)) return InstructionSet::kNone;
  const int features = cpuid(7)[1];
  const std::uint64_t saved = saved_registers();
  if (!has_all(features, kAvx2AndBmi2) || !has_all(saved, kYmmState)) return InstructionSet::kNone;
  const bool has_avx512 = has_all(features, kAvx512Parts) && has_all(saved, kZmmState);
  return has_avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
}

bool has_byte_dot_products() {
  constexpr unsigned kVnni = 1U << 11;  // Leaf 7, ECX.
  return (static_cast<unsigned>(cpuid(7)[2]) & kVnni) != 0;
}

bool has_bfloat16_dot_products() {
  constexpr unsigned kBfloat16 = 1U << 5;  // Leaf 7, subleaf 1, EAX.
  const int last_subleaf = cpuid(7)[0];
  return last_subleaf >= 1 && (static_cast<unsigned>(cpuid(7, 1)[0]) & kBfloat16) != 0;
}

int cpu_count() { return static_cast<int>(std::thread::hardware_concurrency()); }

bool has_room_for(std::uint64_t bytes) {
  void* start = ::VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  return start != nullptr && ::VirtualFree(start, 0, MEM_RELEASE) != 0;
}

bool start_thread(std::function<void()> work) noexcept try {
  std::thread(std::move(work)).detach();
  return true;
} catch (const std::exception&) {
  return false;
}

void in_forked_children(void (* /*act*/)()) {}

}  // namespace stepdown::cpu
