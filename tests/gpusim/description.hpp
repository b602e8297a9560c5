// What one simulated library is told about itself and its machine. Each copy reads the JSON file
// whose name is its own with ".json" added. tests/machines/README.md lists the keys.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tests/gpusim/system.hpp"

namespace gpusim {

// By function: a status as a number, or "hang", "crash", "abort" or "exit". With "armed " in
// front, it happens once whenever the file "armed" is made in the machine's root. With "in hosts ",
// it spares stepdown-worker, and so the probe.
using Faults = std::map<std::string, std::string>;

struct Card {
  std::string name;
  std::string bus;
  int capability = 0;
  std::uint64_t memory = 0;
  std::uint64_t used = 0;  // By programs outside the simulation.
  bool exclusive = false;
  bool prohibited = false;
  bool mig = false;          // In MIG mode, with no instance.
  bool tensor_cores = true;  // If its generation has them.
  bool wrong = false;        // Its matrix products are a little off.
  Faults faults;
};

struct Description {
  std::filesystem::path file;  // The library itself.
  std::array<int, 3> version{};
  int cuda = 0;
  Faults faults;

  // Of a driver.
  std::vector<Card> cards;
  std::array<int, 3> module{};  // Zeros if the kernel module isn't loaded.
  bool denied = false;
  bool compat = false;
  bool from_windows = false;  // WSL's, which needs no kernel module.
  std::string ledger;         // Where processes that share the cards keep their accounts.

  // Of a cuBLAS or a cuDNN.
  int newest_capability = 0;            // For a later generation, the driver compiles for ever.
  std::int64_t float16_fails_from = 0;  // With an operand of so many elements, its results are NaN.

  // Of a cuBLASLt.
  bool forgets_bias = false;

  // Of a cuDNN.
  std::map<std::string, int> failing_engines;  // The status of executing each, by name.
  bool declines_groups = false;
  bool real_heuristics = false;
};

const Description& described();

// Acts out the fault of this function, if it has one. Returns its status, or 0.
int act_out(const Faults& faults, const std::string& function);

// For a library's first handle.
void load_kernels_for(const Card& card);

// For a mistake that real hardware would answer with corruption or a hang.
[[noreturn]] void violation(const std::string& what);

}  // namespace gpusim
