#include "core/options/launcher.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/base/text.hpp"
#include "core/os/machine.hpp"

namespace stepdown::core {
namespace {

struct Convention {
  const char* count;
  const char* rank;
  bool binds;
};

// The innermost first: Slurm may start mpirun, and either may start torchrun.
constexpr Convention kConventions[] = {
    {"LOCAL_WORLD_SIZE", "LOCAL_RANK", false},
    {"OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", true},
    {"MPI_LOCALNRANKS", "MPI_LOCALRANKID", true},
    {"SLURM_STEP_TASKS_PER_NODE", "SLURM_LOCALID", true}};

std::optional<int> leading_number(std::string_view text) {
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number >= 0 ? std::optional(number) : std::nullopt;
}

// Slurm writes "4(x2),3" for 4 on each of two machines and 3 on the third.
std::optional<int> count_for(int machine, const std::string& list) {
  for (const std::string& run : split(list, ',')) {
    const std::size_t times = run.find("(x");
    machine -= times == std::string::npos ? 1 : leading_number(run.substr(times + 2)).value_or(1);
    if (machine < 0) return leading_number(run);
  }
  return std::nullopt;
}

}  // namespace

Launcher Launcher::find(const Variables& variables) {
  const auto text = [&](const char* name) { return variables(name).value_or(""); };
  const auto number = [&](const char* name) { return leading_number(text(name)); };
  Launcher found{.cpus_on_machine = number("SLURM_CPUS_ON_NODE"),
                 .threads_each = number("OMP_NUM_THREADS")};
  for (const Convention& each : kConventions) {
    const bool slurm = std::string_view(each.count).starts_with("SLURM");
    const auto count = count_for(slurm ? number("SLURM_NODEID").value_or(0) : 0, text(each.count));
    const auto rank = number(each.rank);
    if (!count || !rank || *rank >= *count) continue;
    found.workers = *count;
    found.rank = rank;
    found.binds = each.binds;
    found.chose_devices = slurm && (number("SLURM_GPUS_PER_TASK") ||
                                    text("SLURM_TRES_PER_TASK").find("gpu") != std::string::npos);
    if (slurm && !found.threads_each) found.threads_each = number("SLURM_CPUS_PER_TASK");
    break;
  }
  return found;
}

int Launcher::threads_for(int count) const {
  // A parent with more CPUs than ours has dealt them out. One that binds may be behind a script or
  // two.
  const int own = os::allowed_cpus();
  return threads_for(count,
                     {own, count == 1 ? own : os::allowed_cpus(binds ? 3 : 1), os::cpu_quota()});
}

int Launcher::threads_for(int count, const Cpus& cpus) const {
  const int quota =
      static_cast<int>(std::ceil(std::min<double>(cpus.quota.value_or(cpus.pool), cpus.pool)));
  if (count == 1) return std::min(cpus.own, quota);
  const int pool = std::min(quota, cpus_on_machine.value_or(quota));
  return std::clamp(threads_each.value_or(pool / count), 1, cpus.own);
}

}  // namespace stepdown::core
