#include "core/plan/blueprint.hpp"

#include "core/base/errors.hpp"
#include "core/base/text.hpp"
#include "core/os/machine.hpp"

namespace stepdown::core {
namespace {

class Assembler {
 public:
  Assembler(const Blueprint& blueprint, const SymbolValues& values, ProgramCache& programs,
            Turn& turn)
      : blueprint_(blueprint), values_(values), programs_(programs), turn_(turn) {}

  Plan run() {
    const Graph& graph = blueprint_.graph;
    std::vector<std::uint64_t> scratch_bytes;
    for (std::size_t part = 0; part < blueprint_.parts.size(); ++part) {
      plan_.programs.push_back(program_for(part));
      scratch_bytes.push_back(plan_.programs.back()->program.cost().scratch_bytes);
      check_allocations(part, scratch_bytes.back());
    }
    // Those that stay on the device come last, and aren't the caller's.
    const std::size_t delivered = graph.outputs.size() - blueprint_.residency.outputs.size();
    for (const NodeId id : std::span(graph.outputs).first(delivered))
      plan_.outputs.push_back(values_.type(graph.nodes[id]));
    plan_.schedule = schedule(graph, values_, blueprint_.placement, blueprint_.parts, scratch_bytes,
                              blueprint_.residency);
    check_memory();
    prepare_fresh_programs();
    return std::move(plan_);
  }

 private:
  // A program that this plan is the first to need.
  struct Fresh {
    std::size_t part;
    std::uint64_t key;
    std::shared_ptr<CompiledPart> compiled;
  };

  // A failure of the part's device counts as a refusal, unless no other backend could help.
  template <class Action>
  void on_device(std::size_t part, const Action& action) try {
    turn_.yield();
    turn_.take();
    action();
  } catch (const Failure& failure) {
    if (failure.status() == STEPDOWN_BAD_INPUT || failure.status() == STEPDOWN_DEVICE_LOST) throw;
    throw PartsRefused{{part}, failure};
  }

  CompiledPtr program_for(std::size_t index) {
    const std::uint64_t key = blueprint_.keys[index].of(values_);
    if (CompiledPtr known = programs_.find(key)) return known;
    if (const auto twin = fresh_by_key_.find(key); twin != fresh_by_key_.end()) return twin->second;

    const Part& part = blueprint_.parts[index];
    const FlatGraph flat(blueprint_.graph, part.subgraph, values_);
    std::shared_ptr<CompiledPart> compiled;
    on_device(index, [&] {
      compiled = std::make_shared<CompiledPart>(
          CompiledPart{part.device->shared_from_this(), part.device->compile(flat, part.subgraph),
                       part.subgraph.nodes});
    });
    fresh_.push_back({index, key, compiled});
    fresh_by_key_.emplace(key, compiled);
    return compiled;
  }

  // Each of these must lie in one allocation. So must a tensor, which placing has seen to.
  void check_allocations(std::size_t part, std::uint64_t scratch_bytes) const {
    const Device& device = *blueprint_.parts[part].device;
    if (auto reason = device.too_large("The trainer's state", blueprint_.residency.bytes))
      throw PartsRefused{{part}, {STEPDOWN_OUT_OF_MEMORY, std::move(*reason)}};
    if (auto reason = device.too_large("The node's scratch memory", scratch_bytes)) {
      const bool has_several_nodes = blueprint_.parts[part].subgraph.nodes.size() > 1;
      throw PartsRefused{{part}, {STEPDOWN_OUT_OF_MEMORY, std::move(*reason)}, has_several_nodes};
    }
  }

  [[nodiscard]] std::uint64_t available_in(const std::string& domain) const {
    std::uint64_t bytes = domain == STEPDOWN_HOST_DOMAIN ? os::usable_memory() : UINT64_MAX;
    if (blueprint_.capacities.contains(domain)) bytes = blueprint_.capacities.at(domain);
    return std::min(bytes, blueprint_.memory_limit.value_or(bytes));
  }

  void check_memory() {
    DeviceBytes stated;
    for (const Fresh& each : fresh_) {
      std::uint64_t& bytes = stated[each.compiled->device.get()];
      bytes = saturated_sum(bytes, each.compiled->program.cost().weight_bytes);
    }
    const DeviceBytes plain = blueprint_.weights.bytes(blueprint_.graph, values_);
    for (const auto& [domain, use] : memory_use(plan_, plain, stated, blueprint_.residency)) {
      const std::uint64_t available = available_in(domain);
      const std::uint64_t needed = saturated_sum(use.weights, use.per_run);
      if (needed > available) fail_over_budget(domain, needed, available);
      const auto room = static_cast<double>(std::max<std::uint64_t>(available - use.weights, 1));
      plan_.memory_share = std::max(plan_.memory_share, static_cast<double>(use.per_run) / room);
    }
  }

  [[noreturn]] void fail_over_budget(const std::string& domain, std::uint64_t needed,
                                     std::uint64_t available) const {
    Reason reason = over_budget("Running the model on these shapes", needed, available);
    if (const std::uint64_t bytes = plan_.schedule.arenas[0].cache_bytes; bytes > 0) {
      reason =
          over_budget("Running the model with a state of " + bytes_text(bytes), needed, available);
      reason.remedy = "Rewind the state to under half its length, or start a new one.";
    }
    if (available == blueprint_.memory_limit) {
      reason.found += ", as `memory_limit` says";
      reason.remedy += " Or raise `memory_limit`.";
    }
    if (domain == STEPDOWN_HOST_DOMAIN) throw Error(reason);
    std::vector<std::size_t> parts;
    for (std::size_t part = 0; part < blueprint_.parts.size(); ++part) {
      if (blueprint_.parts[part].device->info().domain == domain) parts.push_back(part);
    }
    throw PartsRefused{std::move(parts), {STEPDOWN_OUT_OF_MEMORY, reason}};
  }

  void prepare_fresh_programs() {
    std::size_t done = 0;
    try {
      for (; done < fresh_.size(); ++done) {
        const Fresh& each = fresh_[done];
        const Subgraph& subgraph = blueprint_.parts[each.part].subgraph;
        on_device(each.part,
                  [&] { each.compiled->program.prepare(blueprint_.graph, subgraph, values_); });
        programs_.add(each.key, each.compiled);
      }
    } catch (const Interrupted&) {
      plan_.programs.resize(fresh_[done].part);
      programs_.keep(std::move(plan_.programs));
      throw;
    }
    programs_.keep({});
  }

  const Blueprint& blueprint_;
  const SymbolValues& values_;
  ProgramCache& programs_;
  Turn& turn_;
  Plan plan_;
  std::vector<Fresh> fresh_;  // In the order of their parts.
  std::unordered_map<std::uint64_t, CompiledPtr> fresh_by_key_;
};

}  // namespace

Blueprint::Blueprint(Graph placed, Placement assignments, Residency residents,
                     const PartLimits& limits, Turn& turn)
    : graph(std::move(placed)),
      placement(std::move(assignments)),
      residency(std::move(residents)),
      parts(partition(graph, placement, limits)),
      weights(graph, parts) {
  keys.reserve(parts.size());
  for (const Part& part : parts) {
    turn.yield();
    keys.emplace_back(graph, part);
  }
}

Plan assemble(const Blueprint& blueprint, const SymbolValues& values, ProgramCache& programs,
              Turn& turn) {
  return Assembler(blueprint, values, programs, turn).run();
}

}  // namespace stepdown::core
