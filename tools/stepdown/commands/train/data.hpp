// The examples that the flags name.
#pragma once

#include "tools/stepdown/commands/train/examples.hpp"
#include "tools/stepdown/commands/train/flags.hpp"

namespace stepdown::tools {

struct TrainingData {
  std::unique_ptr<Examples> training{};
  std::unique_ptr<Examples> test{};    // May be null.
  std::vector<std::string> classes{};  // Of a folder of pictures, by number.
  // For `stepdown run --labels`: a line for each of the model's scores. Empty without classes.
  std::string labels{};
};

// For a folder of pictures, it runs the model once, to count its scores.
TrainingData open_training_data(const TrainFlags& flags, Trainer& trainer, BadFiles& bad_files);

}  // namespace stepdown::tools
