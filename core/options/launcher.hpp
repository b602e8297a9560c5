// What torchrun, MPI or Slurm tells a process about the others on its machine.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace stepdown::core {

// The CPUs around a process.
struct Cpus {
  int own;   // That its affinity allows.
  int pool;  // That all the workers have between them.
  std::optional<double> quota{};
};

struct Launcher {
  int workers = 1;
  std::optional<int> rank{};
  bool binds = false;          // It may have given each worker CPUs of its own.
  bool chose_devices = false;  // It gave each worker GPUs of its own.
  std::optional<int> cpus_on_machine{};
  std::optional<int> threads_each{};

  using Variables = std::function<std::optional<std::string>(const std::string& name)>;
  // One worker if no launcher is in sight, or if what it says makes no sense.
  static Launcher find(const Variables& variables);

  // One worker's part of the CPUs; at least 1.
  [[nodiscard]] int threads_for(int count) const;
  [[nodiscard]] int threads_for(int count, const Cpus& cpus) const;
};

}  // namespace stepdown::core
