// The CPU, with the kernels of plugins/cpu and nothing else. It loads no library and generates no
// code, so it is there when oneDNN is missing, broken or forbidden.

#include <stepdown/plugin.hpp>

#include "plugins/cpu/lowering/bfloat16.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/system/system.hpp"

namespace stepdown::simd {
namespace {

using cpu::InstructionSet;

InstructionSet instruction_set_for(const plugin::Settings& settings) {
  const auto option = settings.options.find("max_isa");
  const std::string limit = option != settings.options.end() ? option->second : "avx512";
  if (limit == "avx512") return cpu::widest_instruction_set();
  if (limit == "avx2") return std::min(cpu::widest_instruction_set(), InstructionSet::kAvx2);
  throw plugin::Failure(STEPDOWN_BAD_INPUT,
                        {.code = "option.invalid",
                         .message = "Option 'simd.max_isa' has a value that can't be used.",
                         .found = "'" + limit + "'",
                         .required = "avx512 or avx2",
                         .remedy = "Correct the value, or leave it unset."});
}

const char* name_of(InstructionSet set) {
  if (set == InstructionSet::kNeon) return "NEON";
  return set == InstructionSet::kAvx512 ? "AVX-512" : "AVX2";
}

Reason no_kernels_for_this_cpu() {
  return {.code = "device.too_old",
          .message = "This backend has no kernels for this CPU.",
          .found = cpu::cpu_name(),
          .required = "an x86-64 CPU with AVX2, FMA and BMI2, or a 64-bit Arm",
          .remedy =
              "Use the onednn backend, or a newer CPU. In a virtual machine, pass the host's CPU "
              "features through."};
}

// A verdict from the cache may have been reached on another CPU.
cpu::VectorKernels required_kernels(const plugin::Settings& settings) {
  const auto kernels = cpu::kernels_for(settings, instruction_set_for(settings));
  if (!kernels) throw plugin::Failure(STEPDOWN_UNSUPPORTED, no_kernels_for_this_cpu());
  return *kernels;
}

bool is_layer(const plugin::Node& node) {
  return node.op == STEPDOWN_OP_CONV || cpu::is_quantised_layer(node) ||
         node.op == STEPDOWN_OP_BLOCK_MATMUL || cpu::is_dense_layer(node);
}

class Compiler final : public cpu::Compiler {
 public:
  using cpu::Compiler::Compiler;

 private:
  cpu::View lower(const cpu::Group& group) override { return cpu::lower(*this, group); }
};

class Cpu final : public plugin::Device {
 public:
  static constexpr std::array kOptions{"max_isa", cpu::kBfloat16Option};

  static void list(const plugin::Probe& probe) {
    const plugin::Settings settings = probe.settings();
    const InstructionSet set = instruction_set_for(settings);
    plugin::DeviceInfo device{.name = cpu::cpu_name(),
                              .fast_format = cpu::fast_format(settings, set)};
    device.facts =
        std::to_string(settings.threads) + (settings.threads == 1 ? " thread" : " threads");
    if (cpu::vector_kernels(set) == nullptr) {
      device.reason = no_kernels_for_this_cpu();
    } else {
      device.facts += std::string(", ") + name_of(set);
    }
    probe.add(device);
  }

  Cpu(const std::string& /*token*/, const plugin::Settings& settings)
      : pool_share_(settings.threads),
        kernels_(required_kernels(settings)),
        functions_(cpu::function_kernels(instruction_set_for(settings))) {}

  [[nodiscard]] std::optional<Reason> refusal(const plugin::Node& node) const override {
    return cpu::refusal(node);
  }

  std::unique_ptr<plugin::Program> compile(plugin::Subgraph subgraph) override {
    const int threads = pool_share_.threads();
    cpu::Slices slices = cpu::cut_into_slices(subgraph, threads);
    const std::vector<cpu::Group> groups = cpu::fuse(subgraph, {.is_vector_layer = is_layer});
    Compiler compiler(&kernels_, functions_, weights_, threads);
    return cpu::with_fast_nodes(compiler.compile(subgraph, groups, std::move(slices)), groups,
                                &kernels_);
  }

 private:
  cpu::PoolShare pool_share_;
  cpu::VectorKernels kernels_;
  const cpu::FunctionKernels& functions_;
  cpu::WeightStore weights_;
};

}  // namespace
}  // namespace stepdown::simd

STEPDOWN_PLUGIN(stepdown::simd::Cpu)
