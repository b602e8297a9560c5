// What the CPU plugins ask of the operating system.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace stepdown::cpu {

std::string cpu_name();

// In large pages if the system has them: they are quicker to get, and to walk through.
std::shared_ptr<std::byte> allocate_large(std::uint64_t bytes);

// The shared library that an address lies in.
std::string file_containing(const void* address);

// Those that the vector kernels are compiled for, narrowest first. kAvx2 includes FMA and BMI2, and
// kAvx512 is the F, BW, DQ and VL parts on top of that. kNeon is any 64-bit Arm.
enum class InstructionSet { kNone, kNeon, kAvx2, kAvx512 };

// The widest that both the CPU and the operating system support.
InstructionSet widest_instruction_set();
// These two are extensions of AVX-512 or of NEON, so ask only if that is the widest.
bool has_byte_dot_products();      // AVX512_VNNI, or SDOT.
bool has_bfloat16_dot_products();  // AVX512_BF16, or BFDOT.

// Those that the process's threads may run on.
int cpu_count();

// Whether the process could get this much more memory now, within its limits.
bool has_room_for(std::uint64_t bytes);

// Detached, and deaf to signals, which are for the host's own threads. It may run on all the
// process's CPUs, even if the caller is pinned to one. False if the process is at a limit.
bool start_thread(std::function<void()> work) noexcept;

void in_forked_children(void (*act)());

}  // namespace stepdown::cpu
