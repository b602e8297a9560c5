// The plugin's one device: the CPU.

#include "plugins/onednn/lowering.hpp"
#include "plugins/onednn/system.hpp"
#include "plugins/onednn/team.hpp"

namespace stepdown::onednn {
namespace {

class Cpu final : public plugin::Device {
 public:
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
      : threads_(settings.threads) {}

  [[nodiscard]] std::optional<Reason> refusal(const plugin::Node& node) const override {
    return onednn::refusal(node);
  }

  std::unique_ptr<plugin::Program> compile(plugin::Subgraph subgraph) override {
    std::unique_ptr<plugin::Program> program;
    with_team(threads_,
              [&] { program = Compiler(library_, weights_).compile(subgraph, threads_); });
    return program;
  }

 private:
  int threads_;
  Library library_;
  WeightStore weights_;
};

}  // namespace
}  // namespace stepdown::onednn

STEPDOWN_PLUGIN(stepdown::onednn::Cpu)
