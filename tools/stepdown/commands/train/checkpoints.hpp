// The command's checkpoint: going on from it, and saving it with the run's place among its epochs.
#pragma once

#include <chrono>

#include "tools/stepdown/commands/train/data.hpp"
#include "tools/stepdown/commands/train/epochs.hpp"

namespace stepdown::tools {

// The "training" of its report.
Json progress_of(const Trainer& trainer);

// No checkpoint of another run is replaced without a copy.
class Checkpoints {
 public:
  // With --resume, loads the one that is there. Throws if it doesn't go with the data.
  Checkpoints(const TrainFlags& flags, const TrainingData& data, Trainer& trainer);

  // Where training begins.
  [[nodiscard]] Position start() const { return start_; }
  [[nodiscard]] bool is_due() const { return Clock::now() >= due_; }
  void save(Position position);

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::int64_t examples_seen() const { return progress_of(trainer_)["examples"]; }
  void resume();

  const TrainFlags& flags_;
  Trainer& trainer_;
  DataInUse data_;
  Position start_;
  bool owns_file_ = false;  // This run saved it, or goes on from it unchanged.
  // The first comes at once, to find out early whether the folder can be written.
  std::chrono::time_point<Clock, std::chrono::duration<double>> due_ = Clock::now();
};

}  // namespace stepdown::tools
