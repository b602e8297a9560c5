// Trains a model through the chain of backends. One thread at a time may call it.
#pragma once

#include "core/onnx/reader.hpp"
#include "core/session/inputs.hpp"
#include "core/session/report.hpp"
#include "core/train/step.hpp"

namespace stepdown::core {

// Means over a batch. The accuracy is NaN unless the loss is cross-entropy.
struct Scores {
  double loss;
  double accuracy;
};

class Trainer {
 public:
  Trainer(const os::Path& path, const Recipe& recipe, const Options& options,
          const onnx::Supplements& supplements);
  Trainer(std::string_view bytes, const Recipe& recipe, const Options& options,
          const onnx::Supplements& supplements);

  [[nodiscard]] const onnx::Model& model() const { return model_.training; }

  // One that fails changes nothing.
  Scores step(std::span<const Argument> inputs, const Argument& targets);
  Scores evaluate(std::span<const Argument> inputs, const Argument& targets);

  void set_note(std::string note) { progress_.note = std::move(note); }
  void save(const os::Path& path);
  void save_checkpoint(const os::Path& path);
  void load_checkpoint(const os::Path& path);

  [[nodiscard]] std::string report() const { return report_json(model(), runner_, progress_); }

 private:
  struct Batch {
    std::vector<Tensor> inputs;
    Tensor targets;
  };

  Trainer(onnx::Model model, std::string bytes, const Recipe& recipe, const Options& options);

  [[nodiscard]] Batch borrow(const BoundInputs& inputs, const Argument& targets) const;
  Scores run(const Batch& batch, Pass pass);
  // Calls `action` once the state has every step, and again if the state is lost meanwhile.
  template <class Action>
  auto up_to_date(const Action& action);
  void remember(const Batch& batch);
  std::map<std::string, Tensor> variables(bool with_moments);
  void start_from(const std::function<const std::byte*(const Variable&)>& contents);

  std::string bytes_;
  Recipe recipe_;
  Trainable model_;
  Runner runner_;
  TrainingProgress progress_;
  std::optional<State> state_;
  std::map<std::uint64_t, Batch> unsaved_;  // By step: those since the state's snapshot.
};

}  // namespace stepdown::core
