// The plugin's one device: the CPU.

#include "plugins/cpu/system/system.hpp"
#include "plugins/onednn/lowering.hpp"
#include "plugins/onednn/openmp.hpp"

namespace stepdown::onednn {
namespace {

// They keep to the instruction set that oneDNN has been limited to.
const cpu::VectorKernels* vector_kernels_for(const plugin::Settings& settings) {
  const std::string choice =
      settings.options.contains("kernels") ? settings.options.at("kernels") : "fastest";
  if (choice == "fastest") return cpu::vector_kernels(instruction_set());
  if (choice == "library") return nullptr;
  throw plugin::Failure(STEPDOWN_BAD_INPUT,
                        {.code = "option.invalid",
                         .message = "Option 'kernels' has a value that can't be used.",
                         .found = "'" + choice + "'",
                         .required = "fastest or library",
                         .remedy = "Correct the value, or leave it unset."});
}

// Gives each call of a program the OpenMP team that its primitives were made for.
class Program final : public plugin::Program {
 public:
  Program(std::unique_ptr<cpu::Program> steps, int team_size)
      : steps_(std::move(steps)), team_size_(team_size) {}

  [[nodiscard]] plugin::Cost cost() const override { return steps_->cost(); }

  void prepare(const plugin::Constants& constants) override {
    try {
      with_openmp_team(team_size_, [&] { steps_->prepare(constants); });
    } catch (const dnnl::error& error) {
      throw failure_of(error, STEPDOWN_NO_NODE);
    }
  }

  void run(const plugin::Run& run) const override {
    with_openmp_team(team_size_, [this, &run] { steps_->run(run); });
  }

 private:
  std::unique_ptr<cpu::Program> steps_;
  int team_size_;
};

class Cpu final : public plugin::Device {
 public:
  static constexpr std::array kOptions{"kernels"};

  static void list(const plugin::Probe& probe) {
    for (const char* name : {"ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "OMP_THREAD_LIMIT"}) {
      probe.consulted(STEPDOWN_SOURCE_VARIABLE, name, "");
    }
    const int threads = probe.settings().threads;
    std::string facts = std::to_string(threads) + (threads == 1 ? " thread" : " threads");
    if (const std::string set = instruction_set_name(); !set.empty()) facts += ", " + set;
    probe.add({.name = cpu::cpu_name(), .facts = facts, .libraries = {loaded_library()}});
  }

  Cpu(const std::string& /*token*/, const plugin::Settings& settings)
      : threads_(settings.threads), kernels_(vector_kernels_for(settings)) {}

  [[nodiscard]] std::optional<Reason> refusal(const plugin::Node& node) const override {
    return onednn::refusal(node, kernels_ != nullptr);
  }

  std::unique_ptr<plugin::Program> compile(plugin::Subgraph subgraph) override {
    cpu::Slices slices = cpu::cut_into_slices(subgraph, threads_);
    const std::vector<Group> groups = cpu::fuse(subgraph, fusion_rules(kernels_ != nullptr));
    // The threads are either OpenMP's team, or a pool on which oneDNN runs single-threaded.
    const bool has_team =
        slices.side_by_side == 1 && (kernels_ == nullptr || leans_on_library(groups));
    const int team_size = has_team ? threads_ : 1;
    const cpu::Threads threads{.count = threads_, .library_loop = has_team ? openmp_for : nullptr};

    Compiler compiler(library_, kernels_, weights_, threads);
    std::unique_ptr<cpu::Program> steps;
    try {
      with_openmp_team(team_size,
                       [&] { steps = compiler.compile(subgraph, groups, std::move(slices)); });
    } catch (const dnnl::error& error) {
      throw failure_of(error, compiler.node());
    }
    return std::make_unique<Program>(std::move(steps), team_size);
  }

 private:
  int threads_;
  const cpu::VectorKernels* kernels_;
  Library library_;
  cpu::WeightStore weights_;
};

}  // namespace
}  // namespace stepdown::onednn

STEPDOWN_PLUGIN(stepdown::onednn::Cpu)
