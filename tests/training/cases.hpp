// The models of make_cases.py.
#pragma once

#include "core/onnx/reader.hpp"
#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {

using Weights = std::map<std::string, Tensor>;

inline Weights weights_in(const Path& file) {
  const core::onnx::Model model = core::onnx::read_model(file);
  Weights weights;
  for (const auto& [slot, constant] : model.initializers)
    weights[model.names[slot]] = constant->load();
  return weights;
}

inline Weights weights_of(Trainer& trainer) {
  const TemporaryFolder folder;
  trainer.save(folder / "m.onnx");
  return weights_in(folder / "m.onnx");
}

inline void expect_close(const Weights& got, const Weights& wanted, double tolerance) {
  ASSERT_EQ(got.size(), wanted.size());
  for (const auto& [name, tensor] : wanted)
    EXPECT_TRUE(close(got.at(name), tensor, tolerance)) << name;
}

inline TensorView view(const Tensor& tensor) {
  return {"", tensor.type().type, tensor.type().shape, {tensor.data(), tensor.type().bytes()}};
}

inline Tensor copy_of(const TensorView& from) {
  return {{from.type, from.shape}, from.bytes.data()};
}

inline Weights copies_of(const Outputs& outputs) {
  Weights tensors;
  for (const TensorView& each : outputs) tensors[each.name] = copy_of(each);
  return tensors;
}

inline Trainer trainer_of(const ModelWriter& model, const Training& training = {},
                          const Options& options = {}) {
  const std::string bytes = model.bytes();
  return Trainer(std::as_bytes(std::span(bytes)), training, options);
}

struct TorchCase {
  explicit TorchCase(const std::string& name)
      : file(source_folder() / "tests/training" / (name + ".onnx")),
        answers(weights_in(file.parent_path() / (name + "-answers.onnx"))),
        x(answers.at("x")),
        targets(answers.at("targets")) {}

  [[nodiscard]] Trainer trainer(Training training = {}, const Options& options = {}) const {
    if (is_float(targets.type().type)) training.loss = "mse";
    return Trainer(file, training, options);
  }
  double step(Trainer& trainer) const { return trainer.step({view(x)}, view(targets)).loss; }

  Path file;
  Weights answers;
  Tensor x;
  Tensor targets;
};

}  // namespace stepdown::test
