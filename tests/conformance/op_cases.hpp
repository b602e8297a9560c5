// The cases in op_cases.onnx. make_op_cases.py writes that file, and describes its format.
#pragma once

#include "core/onnx/reader.hpp"
#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {

struct OpCase {
  std::string name;  // With the source of the expected values.
  std::string model;
  Feeds feeds{};
  std::vector<Tensor> expected{};
  double tolerance = 1e-5;  // As `close` takes it.
};

inline OpCase read_op_case(const std::string& name, const Tensor& bytes) {
  const std::span contents(bytes.data(), bytes.type().bytes());
  const core::onnx::Model model = core::onnx::read_model(contents);
  std::map<std::string, Tensor> stored;
  for (const auto& [slot, constant] : model.initializers) {
    stored[model.names[slot]] = constant->load();
  }

  OpCase result{name, {reinterpret_cast<const char*>(contents.data()), contents.size()}};
  for (const core::onnx::Port& input : model.inputs) {
    result.feeds.emplace_back(input.name, stored.at("fed " + input.name));
  }
  for (const core::onnx::Port& output : model.outputs) {
    result.expected.push_back(stored.at("expected " + output.name));
  }
  if (stored.contains("tolerance")) result.tolerance = stored.at("tolerance").reals().at(0);
  return result;
}

inline std::vector<OpCase> op_cases() {
  const core::onnx::Model file =
      core::onnx::read_model(source_folder() / "tests/conformance/op_cases.onnx");
  std::vector<OpCase> cases;
  cases.reserve(file.initializers.size());
  for (const auto& [slot, constant] : file.initializers) {
    cases.push_back(read_op_case(file.names[slot], constant->load()));
  }
  return cases;
}

}  // namespace stepdown::test
