// What the kit has found so far, and report.md, which says it.
#pragma once

#include "tools/gpu_kit/process.hpp"

namespace stepdown::kit {

struct Failure {
  std::string summary;               // One line.
  std::vector<std::string> details;  // Shown as they are.
};

// The median time of one run.
struct Timing {
  std::string model;
  std::string precision;
  int batch = 0;
  std::string engine;  // A backend, or "PyTorch".
  double milliseconds = 0;
  bool is_of_a_token = false;  // The run generated one, and `precision` is that of the weights.
};

struct StageResult {
  enum State { kWaiting, kRunning, kFinished };

  std::string name;
  State state = kWaiting;
  int passed = 0;
  int skipped = 0;
  std::vector<Failure> failures{};
  std::string cut_short{};  // Why some of it wasn't run, if so.
  std::vector<std::string> notes{};
  std::vector<Timing> timings{};
  Seconds time{};

  void note(const std::string& text);  // Unless it is there already.
  [[nodiscard]] bool is_clean() const;
  [[nodiscard]] std::string text() const;  // "60 passed, 1 skipped"
};

struct Report {
  Path file;
  bool simulated = false;
  std::vector<StageResult> stages{};

  [[nodiscard]] bool has_passed() const;
  [[nodiscard]] std::string verdict() const;  // One sentence.
  void write() const;
};

}  // namespace stepdown::kit
