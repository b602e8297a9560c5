// The plugin's one device: the CPU.

#include "plugins/cpu/lowering/bfloat16.hpp"
#include "plugins/cpu/system/system.hpp"
#include "plugins/onednn/lowering.hpp"
#include "plugins/onednn/openmp.hpp"

namespace stepdown::onednn {
namespace {

bool wants_vector_kernels(const plugin::Settings& settings) {
  const std::string choice =
      settings.options.contains("kernels") ? settings.options.at("kernels") : "fastest";
  if (choice == "fastest") return true;
  if (choice == "library") return false;
  throw plugin::Failure(STEPDOWN_BAD_INPUT,
                        {.code = "option.invalid",
                         .message = "Option 'kernels' has a value that can't be used.",
                         .found = "'" + choice + "'",
                         .required = "fastest or library",
                         .remedy = "Correct the value, or leave it unset."});
}

// They keep to the instruction set that oneDNN has been limited to.
std::optional<cpu::VectorKernels> vector_kernels_for(const plugin::Settings& settings) {
  if (!wants_vector_kernels(settings)) return std::nullopt;
  return cpu::kernels_for(settings, instruction_set());
}

// The steps, with what oneDNN needs around them.
class Program final : public plugin::Program {
 public:
  Program(std::unique_ptr<cpu::Program> steps, bool has_primitives)
      : steps_(std::move(steps)), has_primitives_(has_primitives) {}

  [[nodiscard]] plugin::Cost cost() const override { return steps_->cost(); }

  void prepare(const plugin::Constants& constants) override {
    if (!has_primitives_) return steps_->prepare(constants);
    require_room_for_onednn();
    const SingleThreaded single_threaded;
    try {
      steps_->prepare(constants);
    } catch (const dnnl::error& error) {
      throw failure_of(error, STEPDOWN_NO_NODE);
    }
  }

  void run(const plugin::Run& run) const override {
    if (has_primitives_) require_room_for_onednn();
    steps_->run(run);
  }

 private:
  std::unique_ptr<cpu::Program> steps_;
  bool has_primitives_;
};

class Cpu final : public plugin::Device {
 public:
  static constexpr std::array kOptions{"kernels", cpu::kBfloat16Option};

  static void list(const plugin::Probe& probe) {
    for (const char* name : {"ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"}) {
      probe.consulted(STEPDOWN_SOURCE_VARIABLE, name, "");
    }
    const plugin::Settings settings = probe.settings();
    const int threads = settings.threads;
    std::string facts = std::to_string(threads) + (threads == 1 ? " thread" : " threads");
    if (const std::string set = instruction_set_name(); !set.empty()) facts += ", " + set;
    plugin::DeviceInfo device{
        .name = cpu::cpu_name(), .facts = facts, .libraries = {loaded_library()}};
    if (wants_vector_kernels(settings))
      device.fast_format = cpu::fast_format(settings, instruction_set());
    probe.add(device);
  }

  Cpu(const std::string& /*token*/, const plugin::Settings& settings)
      : pool_share_(settings.threads), kernels_(vector_kernels_for(settings)) {}

  [[nodiscard]] std::optional<Reason> refusal(const plugin::Node& node) const override {
    return onednn::refusal(node, kernels_.has_value());
  }

  std::unique_ptr<plugin::Program> compile(plugin::Subgraph subgraph) override {
    const int threads = pool_share_.threads();
    cpu::Slices slices = cpu::cut_into_slices(subgraph, threads);
    const std::vector<Group> groups = cpu::fuse(subgraph, fusion_rules(kernels_.has_value()));
    const cpu::VectorKernels* kernels = kernels_ ? &*kernels_ : nullptr;
    Compiler compiler(library_, kernels, cpu::function_kernels(instruction_set()), weights_,
                      threads);
    try {
      std::unique_ptr<cpu::Program> steps = compiler.compile(subgraph, groups, std::move(slices));
      auto program = std::make_unique<Program>(std::move(steps), compiler.has_primitives());
      return cpu::with_fast_nodes(std::move(program), groups, kernels);
    } catch (const dnnl::error& error) {
      throw failure_of(error, compiler.node());
    }
  }

 private:
  cpu::PoolShare pool_share_;
  std::optional<cpu::VectorKernels> kernels_;
  Library library_;
  cpu::WeightStore weights_;
};

}  // namespace
}  // namespace stepdown::onednn

STEPDOWN_PLUGIN(stepdown::onednn::Cpu)
