// The plugin's one device: the CPU.

#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/system/system.hpp"
#include "plugins/onednn/openmp.hpp"

namespace stepdown::onednn {
namespace {

const vector::Kernels* own_kernels(const plugin::Settings& settings) {
  const std::string choice =
      settings.options.contains("kernels") ? settings.options.at("kernels") : "fastest";
  if (choice == "fastest") return vector::kernels_for(vector_bits());
  if (choice == "library") return nullptr;
  throw plugin::Failure(STEPDOWN_BAD_INPUT,
                        {.code = "option.invalid",
                         .message = "Option 'kernels' has a value that can't be used.",
                         .found = "'" + choice + "'",
                         .required = "fastest or library",
                         .remedy = "Correct the value, or leave it unset."});
}

class Cpu final : public plugin::Device {
 public:
  static constexpr std::array kOptions{"kernels"};

  static void list(const plugin::Probe& probe) {
    for (const char* name : {"ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "OMP_THREAD_LIMIT"}) {
      probe.consulted(STEPDOWN_SOURCE_VARIABLE, name, "");
    }
    const int threads = probe.settings().threads;
    std::string facts = std::to_string(threads) + (threads == 1 ? " thread" : " threads");
    if (const std::string set = instruction_set(); !set.empty()) facts += ", " + set;
    probe.add({.name = cpu_name(), .facts = facts, .libraries = {loaded_library()}});
  }

  Cpu(const std::string& /*token*/, const plugin::Settings& settings)
      : threads_(settings.threads), kernels_(own_kernels(settings)) {}

  [[nodiscard]] std::optional<Reason> refusal(const plugin::Node& node) const override {
    return onednn::refusal(node, kernels_ != nullptr);
  }

  std::unique_ptr<plugin::Program> compile(plugin::Subgraph subgraph) override {
    std::unique_ptr<plugin::Program> program;
    Slices slices = cut_into_slices(subgraph, threads_);
    const Threads threads{
        threads_, slices.side_by_side == 1 && (kernels_ == nullptr || leans_on_library(subgraph))};
    with_openmp_team(threads, [&] {
      program =
          Compiler(library_, kernels_, weights_, threads).compile(subgraph, std::move(slices));
    });
    return program;
  }

 private:
  int threads_;
  const vector::Kernels* kernels_;
  Library library_;
  WeightStore weights_;
};

}  // namespace
}  // namespace stepdown::onednn

STEPDOWN_PLUGIN(stepdown::onednn::Cpu)
