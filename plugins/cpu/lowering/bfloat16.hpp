// Which products `precision=fast` rounds to bfloat16, and what a device does to offer that.
#pragma once

#include <stepdown/plugin/backend.hpp>

#include "plugins/cpu/compiler/fusion.hpp"

namespace stepdown::cpu {

// The lowerings and the report both go by this. The batch has no say, so that the weights are held
// in one form.
bool uses_bfloat16(const plugin::Node& node, const VectorKernels& kernels);

// The backend option, which is `native` or `emulated`.
inline constexpr const char* kBfloat16Option = "bfloat16";

// For plugin::DeviceInfo. Empty if `precision=fast` changes nothing on this CPU.
std::string fast_format(const plugin::Settings& settings, InstructionSet limit);

// A device's own table, with bfloat16 if the settings ask for that and the CPU has it. Nothing if
// the CPU has no vector kernels.
std::optional<VectorKernels> kernels_for(const plugin::Settings& settings, InstructionSet limit);

// Throws `selftest.wrong_result` unless `kernels.bfloat16` gets a small known product right.
void check_bfloat16(const VectorKernels& kernels);

// The same program, which also tells the core which of these groups use bfloat16. `kernels` may be
// null.
std::unique_ptr<plugin::Program> with_fast_nodes(std::unique_ptr<plugin::Program> program,
                                                 const std::vector<Group>& groups,
                                                 const VectorKernels* kernels);

}  // namespace stepdown::cpu
